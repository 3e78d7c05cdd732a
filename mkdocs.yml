# uv run --group docs mkdocs serve
site_name: Longgame
site_description: Recommendations that bring users back.

theme:
  name: material
  font: false
  palette:
    primary: blue grey
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Start:
      - index.md
      - tutorial.md
      - concepts.md
  - Learn from a log:
      - first-log.md
      - logs.md
      - reranking.md
      - verdict.md
  - Go live:
      - serving.md
      - experiment.md
      - deployment.md
  - Use the methods alone:
      - own-states.md
      - offline-rl.md
      - exploration.md
      - bandits.md
      - routes.md
      - episodes.md
      - simulators.md
  - How it works:
      - methods.md
      - relevance.md
      - results.md
      - performance.md
      - architecture.md
  - Reference:
      - settings.md
      - formats.md
      - api/longgame.md
      - api/live.md
      - api/explore.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
