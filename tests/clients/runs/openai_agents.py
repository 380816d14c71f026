"""The OpenAI Agents SDK, with a handoff and an agent as a tool. Prints OpenInference's spans of the same run."""

import json
import time

from agents import Agent, Runner, function_tool, set_trace_processors
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

# The SDK's own processor uploads traces to its vendor.
set_trace_processors([])
exporter = InMemorySpanExporter()
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)


@function_tool
def search(query: str) -> str:
    """Searches the web."""
    time.sleep(0.05)
    return f"Three pages on {query}."


researcher = Agent(name="researcher", model="researcher", instructions="You research.", tools=[search])
lead = Agent(
    name="lead",
    model="lead",
    instructions="You lead.",
    tools=[search, researcher.as_tool("research", "Asks the researcher.")],
)
triage = Agent(name="triage", model="triage", instructions="You triage.", handoffs=[lead])
Runner.run_sync(triage, "Why is the site down?")

spans = sorted(exporter.get_finished_spans(), key=lambda span: span.start_time)
print(json.dumps([{"start": span.start_time, "end": span.end_time, **span.attributes} for span in spans]))
