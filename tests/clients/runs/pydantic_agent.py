"""A Pydantic AI agent that delegates to another."""

from pydantic_ai import Agent


def search(query: str) -> str:
    """Searches the web."""
    return f"Three pages on {query}."


async def research(input: str) -> str:
    """Asks the researcher."""
    researcher = Agent("openai-chat:researcher", instructions="You research.", tools=[search])
    return (await researcher.run(input)).output


lead = Agent("openai-responses:lead", instructions="You lead.", tools=[search, research])
print(lead.run_sync("Why is the site down?").output)
