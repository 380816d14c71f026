"""What the clients ask and the mock answers. All that must stay out of the outputs holds MARK."""

MARK = "planted"
QUERY = f"When do I get my {MARK} money back?"
VECTOR = [0.1, -0.25, 0.3, 0.7]
# A user's id, a filter's value, a namespace, a key.
SECRET = f"{MARK}-alice"
# The id, score and text of each document that a search finds.
FOUND = [
    ("00000000-0000-4000-8000-000000000007", 0.9, f"A {MARK} refund takes five days."),
    ("00000000-0000-4000-8000-000000000008", 0.5, f"Les retours sont gratuits en été, {MARK}."),
]
HTTP_PORT, HTTPS_PORT = 7080, 7443
GRPC_PORT, GRPCS_PORT = 7050, 7051
PINECONE_GRPC_PORT, PINECONE_GRPCS_PORT = 7052, 7053
