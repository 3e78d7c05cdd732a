"""Graph and trip files, and the `route` command."""

import json

import networkx as nx
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longgame import explore
from longgame.core.errors import InputError

EDGES = "from,to,time\n007,NA,1.5\nNA,work,2\n007,work,4.25\n007,work,9\n"
TRIPS = "trip,from,to,time\n1,007,NA,20.5\n1,NA,work,30\n2,007,NA,25\n"
TNTP = """<NUMBER OF LINKS> 4
<FIRST THRU NODE> 3
<END OF METADATA>
~ init_node term_node capacity length free_flow_time ;
\t1\t2\t9\t9\t1\t;
\t2\t4\t9\t9\t1\t;
\t1\t3\t9\t9\t0\t;
\t3\t4\t9\t9\t5.5;
"""


def reversed_rows(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *reversed(rows)])


SAVED_AS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs, CRLF and a mark": lambda text: "\ufeff" + text.replace(",", "\t").replace("\n", "\r\n"),
    "a title and empty rows": lambda text: "My roads\n\n" + text.replace("\n", "\n\n"),
    "other headers": lambda text: text.replace("from,to,time", " Source ,TARGET,Travel Time (min)"),
    "another order": reversed_rows,
    "an index": lambda text: "\n".join(f"{i or ''},{r}" for i, r in enumerate(text.splitlines())),
}


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def route(cli, write):
    def route(*arguments):
        status, out, err = cli("route", write("e.csv", EDGES), "--json", *arguments)
        return json.loads(out) if status == 0 else (status, out, err)

    return route


ENDS = ("--from", "007", "--to", "work")


def learnt(edges, trips):
    router = explore.Router(edges, correlated=True)
    assert router.learn_trips(trips) == 2
    return router.to_frame()


@pytest.mark.parametrize("change", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_people_save_them_give_the_same_belief(write, change):
    clean = learnt(write("e.csv", EDGES), write("t.csv", TRIPS))
    assert learnt(write("e2.txt", change(EDGES)), write("t2.txt", change(TRIPS))).equals(clean)


def test_workbooks_and_frames_give_the_same_belief(write, tmp_path):
    clean = learnt(write("e.csv", EDGES), write("t.csv", TRIPS))
    edges, trips = (pl.read_csv(text.encode()) for text in (EDGES, TRIPS))
    edges.write_excel(tmp_path / "e.xlsx")
    assert learnt(tmp_path / "e.xlsx", trips).equals(clean)
    assert learnt(edges.to_pandas(), trips.to_pandas()).equals(clean)


def test_a_node_is_found_however_its_accent_was_encoded(write):
    router = explore.Router(write("e.csv", "from,to,time\nSu\u0308d,b,1\n"))
    assert router.choose("S\u00fcd", "b") == [("Su\u0308d", "b")]


def test_an_undirected_table_keeps_opposite_rows_apart(write):
    graph = explore.read_graph(write("e.csv", "from,to,time\na,b,1\nb,a,2\n"), undirected=True)
    assert sorted(time for *_, time in graph.edges(data="time")) == [1, 2]


def test_tntp_routes_keep_out_of_zones_and_cut_files_are_refused(write):
    write("x_node.tntp", "node X Y ;\n1 0.5 7 ;\n")
    graph = explore.read_graph(write("x_net.tntp", TNTP))
    assert explore.Router(graph).best("1", 4) == [(1, 3), (3, 4)]
    assert graph.nodes[1] == {"through": False, "x": 0.5, "y": 7}
    with pytest.raises(InputError, match="declares 4 links and holds 3"):
        explore.read_graph(write("x_net.tntp", TNTP[: TNTP.rindex("\t3\t4")]))


def test_an_infinite_tntp_time_closes_the_link_and_an_empty_one_is_named(write):
    def network(time, length="1.0"):
        links = [(1, 2, "1.0", 5), (2, 3, "1.0", 5), (1, 3, length, time)]
        rows = "".join(f"\t{a}\t{b}\t900\t{km}\t{t}\t0.15\t4\t;\n" for a, b, km, t in links)
        return write("x_net.tntp", f"<NUMBER OF LINKS> 3\n<END OF METADATA>\n{rows}")

    assert explore.Router(network("inf")).best(1, 3) == [(1, 2), (2, 3)]
    assert explore.read_graph(network(7, length="")).edges[1, 3]["free_flow_time"] == 7
    with pytest.raises(InputError, match=r"link from 1 to 3 .* no free-flow time"):
        explore.read_graph(network(""))


@given(st.integers(0, len(TNTP)), st.integers(0, 9), st.text("01.-e;~<>\t\n nax²", max_size=6))
def test_damaged_tntp_gives_a_router_or_a_clear_error(tmp_path_factory, start, cut, insert):
    path = tmp_path_factory.getbasetemp() / "fuzzed.tntp"
    path.write_text(TNTP[:start] + insert + TNTP[start + cut :], "utf-8")
    try:
        assert explore.Router(path).to_frame()["expected_time"].is_finite().all()
    except InputError as error:
        assert str(error).endswith(".")


def test_graphml_takes_positions_from_geometry(tmp_path):
    graph = nx.MultiDiGraph()
    graph.add_edge(1, 2, length="30.5", geometry="LINESTRING (-122.5 37, 0 0, -122 38.25)")
    nx.write_graphml(graph, tmp_path / "g.graphml")
    assert explore.read_graph(tmp_path / "g.graphml").nodes["2"] == {"x": -122, "y": 38.25}
    router = explore.Router(tmp_path / "g.graphml")
    assert router.choose(1, 2) == [("1", "2", 0)]
    assert router.expected_time([(1, 2)]) == pytest.approx(30.5)


def test_the_state_file_keeps_trips_and_counts_each_once(route, write, tmp_path):
    state = ("--state", tmp_path / "belief")
    assert route(*ENDS, "--greedy")["nodes"] == ["007", "NA", "work"]
    assert route(*state, "--observed", write("t.csv", TRIPS)) == {"trips_learnt": 2}
    longer = write("t.csv", TRIPS + "3,NA,work,28\n")
    assert route(*state, "--observed", longer) == {"trips_learnt": 1}
    after = route(*ENDS, *state, "--greedy")
    assert (after["nodes"], after["expected_time"]) == (["007", "work"], pytest.approx(4.25))


def test_calls_with_a_state_file_draw_as_one_router_would(route, write, tmp_path):
    router = explore.Router(write("e.csv", EDGES), seed=3)
    for _ in range(6):
        edges = route(*ENDS, "--state", tmp_path / "belief", "--seed", 3)["edges"]
        assert [(e["from"], e["to"], int(e["key"])) for e in edges] == router.choose("007", "work")


def test_a_mistake_leaves_the_state_file_as_it_was(cli, route, write, tmp_path):
    state = ("--state", tmp_path / "belief")
    route(*ENDS, *state)
    before = state[1].read_bytes()
    for arguments, cause in [
        ((*ENDS, "--observed", write("bad.csv", TRIPS + "3,NA,work,-1\n")), "negative"),
        ((*ENDS, "--observed", write("gap.csv", TRIPS + "3,NA,work,\n")), "NaN"),
        (("--from", "work", "--to", "007", "--observed", write("t.csv", TRIPS)), "no route"),
        (("--from", "7", "--to", "work"), "Unknown node '7'"),
        ((*ENDS, "--noise-sd", 0.2), "made with --noise-sd 1.0"),
        ((*ENDS, "--simulate", 10**9), "number of journeys"),
        (("--from", "007"), "Give --from and --to"),
    ]:
        status, out, err = route(*state, *arguments)
        assert (status, out) == (2, "") and cause in err
    other = cli("route", write("other.csv", EDGES.replace("1.5", "7")), *ENDS, *state)
    assert other.status == 2 and "other edges or times" in other.err
    assert state[1].read_bytes() == before


def test_simulating_draws_a_map_and_names_stay_text(cli, write, tmp_path):
    odd = r"$\no{$[bold]"
    edges = write("e.csv", EDGES.replace("work", odd))
    nodes = write("n.csv", f"node,x,y\n007,0,0\nNA,1,1\n{odd},2,0\n")
    plot = tmp_path / "plot.svg"
    arguments = ("--from", "007", "--to", odd, "--nodes", nodes, "--simulate", 10, "--out", plot)
    status, out, _ = cli("route", edges, *arguments)
    assert status == 0 and odd in out and "Simulated regret, greedy" in out
    assert odd in plot.read_text("utf-8") and "truly best" in plot.read_text("utf-8")
