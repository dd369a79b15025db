"""The defend job: changes to a graph, and the search for the cheapest that is enough."""
