"""`smolagents_agent.py code|tools` is an agent that acts by writing Python, or one that gets its results as text."""

import sys

from smolagents import CodeAgent, OpenAIServerModel, ToolCallingAgent, tool


@tool
def search(query: str) -> str:
    """Searches the web.

    Args:
        query: What to look for.
    """
    if query == "broken":
        raise ConnectionError("the index is down")
    return f"Three pages on {query}."


kind = CodeAgent if sys.argv[1] == "code" else ToolCallingAgent
kind(tools=[search], model=OpenAIServerModel("lead"), verbosity_level=-1).run("Why is the site down?")
