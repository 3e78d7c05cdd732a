FROM python:3.12-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY src src
RUN UV_PROJECT_ENVIRONMENT=/opt/longgame \
    uv sync --frozen --no-default-groups --no-editable --compile-bytecode --extra serve

FROM python:3.12-slim
COPY --from=build /opt/longgame /opt/longgame
RUN useradd --create-home longgame
USER longgame
WORKDIR /home/longgame
ENV PATH=/opt/longgame/bin:$PATH NUMBA_CACHE_DIR=/home/longgame/.cache/numba
EXPOSE 8000
# The first start compiles the ranking code, which takes up to a minute.
HEALTHCHECK --start-period=120s --timeout=10s \
    CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["longgame"]
# LONGGAME_STORE names the store, and this address needs LONGGAME_TOKEN.
CMD ["serve", "--host", "0.0.0.0"]
