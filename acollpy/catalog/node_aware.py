"""Node-aware collectives: gather within each node, send few large messages between nodes, and distribute.

Messages within a node go through shared memory and are cheap. In allgather, allreduce and bcast one rank, the node's
leader, speaks for it. In alltoall that rank would carry too much, so a node deals the other nodes out among its ranks,
and each rank is the agent for the traffic to and from those that it was dealt.

Paper: Träff and Rougier, "MPI collectives and datatypes for hierarchical all-to-all communication", 2014, for the
three phases.
Cost, for m nodes of p ranks: alltoall takes 3 rounds, with one message of p*p blocks from each node to each other one.
The others take lg m rounds between nodes, and lg p for each tree within a node.
"""

from acollpy.catalog import binomial, bruck, linear, recursive_doubling
from acollpy.catalog.registry import algorithm
from acollpy.model.topology import Topology
from acollpy.schedule import Blocks, Plan, join

Node = tuple[int, ...]


def _home(plan: Plan) -> Node:
    return plan.topology.nodes[plan.topology.node_of[plan.rank]]


def _leaders(plan: Plan) -> list[int]:
    return [node[0] for node in plan.topology.nodes]


def _agents(plan: Plan) -> list[tuple[Node, int, int]]:
    """For each other node: its ranks, this node's agent for it, and its agent for this node."""
    # Dealing the largest nodes first evens out the agents' loads.
    nodes = sorted(plan.topology.nodes, key=len, reverse=True)
    here = nodes.index(_home(plan))

    def agent(of: int, towards: int) -> int:
        turn = towards if towards < of else towards - 1
        return nodes[of][turn % len(nodes[of])]

    # Starting with the next node keeps the nodes from all sending to the same one first.
    others = (*range(here + 1, len(nodes)), *range(here))
    return [(nodes[there], agent(here, there), agent(there, here)) for there in others]


def _alltoall_width(topology: Topology) -> int:
    sizes = sorted(map(len, topology.nodes), reverse=True)

    def width(size: int) -> int:
        others = sizes.copy()
        others.remove(size)
        carried = size * sum(others[::size])
        return 2 * carried + max(2 * carried, carried + topology.size + size)

    return max(map(width, set(sizes)))


@algorithm(
    "alltoall",
    "node_aware",
    cost="3 rounds, m-1 messages of p*p blocks leave a node",
    width=_alltoall_width,
)
def alltoall(plan: Plan) -> None:
    """Send one message from each node to each other one, spread over the nodes' ranks."""
    home, agents = _home(plan), _agents(plan)
    served: dict[int, list[int]] = {mate: [] for mate in home}
    for node, agent, _ in agents:
        served[agent] += node

    # Both buffers have a block for each pair of a rank of this node and a rank served here. They are sorted by the
    # other node, then by destination, then by source, so that a message between nodes is contiguous at both ends.
    p, count = len(home), len(served[plan.rank])
    leaving, arriving = plan.scratch(p * count), plan.scratch(p * count)
    linear.exchange(
        plan,
        home,
        [plan.input[[mate, *served[mate]]] for mate in home],
        [plan.output[mate] + leaving[i::p] for i, mate in enumerate(home)],
    )

    for_mate: list[list[Blocks]] = [[] for _ in home]
    with plan.round():
        start = 0
        for node, agent, remote_agent in agents:
            if agent == plan.rank:
                message = slice(start, start + p * len(node))
                plan.receive(arriving[message], source=remote_agent)
                plan.send(leaving[message], to=remote_agent)
                for pieces in for_mate:
                    pieces.append(arriving[start : start + len(node)])
                    start += len(node)

    linear.exchange(plan, home, [join(pieces) for pieces in for_mate], [plan.output[served[mate]] for mate in home])


@algorithm(
    "allgather",
    "node_aware",
    cost="1 + lg m + lg p rounds, lg m messages leave a node",
    width=lambda topology: topology.size,
)
def allgather(plan: Plan) -> None:
    """Gather to each node's leader, allgather among the leaders, and broadcast within nodes."""
    home = _home(plan)
    leader = home[0]
    if plan.rank == leader:
        plan.copy(plan.input, plan.output[leader])
        with plan.round():
            for mate in home[1:]:
                plan.receive(plan.output[mate], source=mate)
        bruck.share(plan, _leaders(plan), [plan.output[node] for node in plan.topology.nodes])
    else:
        plan.send(plan.input, to=leader)
    binomial.spread(plan, home, leader, plan.output)


@algorithm("allreduce", "node_aware", cost="lg m + 2 lg p rounds, lg m vectors leave a node", width=lambda topology: 4)
def allreduce(plan: Plan) -> None:
    """Reduce to each node's leader, allreduce among the leaders, and broadcast within nodes."""
    home = _home(plan)
    leader = home[0]
    total = binomial.collect(plan, home, leader, into=plan.output)
    if plan.rank == leader:
        recursive_doubling.combine(plan, _leaders(plan), total, plan.output)
    binomial.spread(plan, home, leader, plan.output)


@algorithm("bcast", "node_aware", cost="lg m + lg p rounds, 1 vector enters a node", width=lambda topology: 1)
def bcast(plan: Plan) -> None:
    """Broadcast among the nodes' leaders, and then within nodes."""
    node_of, leaders = plan.topology.node_of, _leaders(plan)
    leaders[node_of[plan.root]] = plan.root
    leader = leaders[node_of[plan.rank]]
    if plan.rank == leader:
        binomial.spread(plan, leaders, plan.root, plan.output)
    binomial.spread(plan, _home(plan), leader, plan.output)
