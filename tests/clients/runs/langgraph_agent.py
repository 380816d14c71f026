"""A LangGraph agent with parallel tools, one of which is another agent."""

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI


def ask(agent, text):
    return agent.invoke({"messages": [{"role": "user", "content": text}]})["messages"][-1].content


@tool
def search(query: str) -> str:
    """Searches the web."""
    return f"Three pages on {query}."


@tool
def research(input: str) -> str:
    """Asks the researcher."""
    return ask(create_agent(ChatOpenAI(model="researcher"), [search], system_prompt="You research."), input)


model = ChatOpenAI(model="lead", streaming=True, stream_usage=True)
print(ask(create_agent(model, [search, research], system_prompt="You lead."), "Why is the site down?"))
