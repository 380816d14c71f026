"""`databases.py CLIENT [tls]` uses a database inside a tool. The servers listen on their usual ports."""

import asyncio
import os
import ssl
import sys
import time
from contextlib import suppress

import one_tool

TLS = "tls" in sys.argv
CA = os.environ["SSL_CERT_FILE"]
PASSWORD = "MARKER-password"
POSTGRES = f"postgresql://shop:{PASSWORD}@127.0.0.1/postgres?sslmode={'require' if TLS else 'disable'}"
MYSQL = {"host": "127.0.0.1", "user": "shop", "password": PASSWORD, "database": "shop", "autocommit": True}
LARGE = 20_000_000


def with_psycopg(item):
    import psycopg

    with suppress(psycopg.OperationalError):
        psycopg.connect(POSTGRES.replace(PASSWORD, "MARKER-wrong"))
    with psycopg.connect(POSTGRES, autocommit=True) as db:
        db.execute("CREATE TEMP TABLE marker_table (name text UNIQUE DEFERRABLE INITIALLY DEFERRED)")
        db.execute("/* MARKER-comment */ insert into marker_table values (%s), ('MARKER-literal')", [item])
        for _ in range(2):
            db.execute("SELECT * FROM marker_table WHERE name <> %s", ["MARKER-parameter"], prepare=True)
        with suppress(psycopg.Error):
            db.execute("INSERT INTO marker_table VALUES (%s)", [item])
        with suppress(psycopg.Error), db.pipeline():
            db.execute("SELECT generate_series(1, %s)", [3])
            db.execute("SELECT 1 / %s", [0])
            db.execute("DELETE FROM marker_table")
        with db.cursor().copy("COPY marker_table FROM STDIN") as copy:
            copy.write_row(["MARKER-copied"])
        db.execute("SELECT repeat('x', %s)", [LARGE])
        db.execute("SELECT 1 FROM pg_sleep(0.5) WHERE random() > 1")


async def with_asyncpg(item):
    import asyncpg

    db = await asyncpg.connect(POSTGRES)
    await db.execute("CREATE TEMP TABLE marker_table (name text)")
    await db.executemany("INSERT INTO marker_table VALUES ($1)", [[item], ["MARKER-parameter"]])
    for _ in range(2):
        await db.fetch("WITH marker AS (SELECT * FROM marker_table) SELECT * FROM marker WHERE name = $1", item)
    with suppress(asyncpg.PostgresError):
        await db.fetch("SELECT * FROM marker_missing")
    await db.copy_records_to_table("marker_table", records=[["MARKER-copied"]])
    await db.fetch("SELECT * FROM marker_table")
    await db.close()


def with_pymysql(item):
    import pymysql

    options = MYSQL | ({"ssl": ssl.create_default_context(cafile=CA)} if TLS else {"ssl_disabled": True})
    with suppress(pymysql.OperationalError):
        pymysql.connect(**options | {"password": "MARKER-wrong"})
    options |= {"local_infile": True, "client_flag": pymysql.constants.CLIENT.MULTI_STATEMENTS}
    with pymysql.connect(**options) as db, db.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE marker_table (name text)")
        cursor.execute("INSERT INTO marker_table VALUES (%s), ('MARKER-literal')", [item])
        cursor.execute("SELECT * FROM marker_table")
        with suppress(pymysql.Error):
            cursor.execute("SELECT * FROM marker_missing")
        cursor.execute("LOAD DATA LOCAL INFILE %s INTO TABLE marker_table", [__file__])
        cursor.execute("SELECT 1; SELECT 2 UNION SELECT 3")
        cursor.execute("SELECT repeat('x', %s), length(%s)", [LARGE, "y" * LARGE])
        cursor.execute("SELECT 1 FROM marker_table WHERE name = 'none'")


def with_connector(item):
    import mysql.connector

    with mysql.connector.connect(**MYSQL, ssl_disabled=not TLS) as db, db.cursor(prepared=True) as cursor:
        for _ in range(2):
            cursor.execute("SELECT %s UNION SELECT 'MARKER-literal'", [item])
            cursor.fetchall()
        with suppress(mysql.connector.Error):
            cursor.execute("DELETE FROM marker_missing WHERE name = %s", [item])


def redis_client(**options):
    import redis

    options = {"password": PASSWORD, "port": 6380 if TLS else 6379, "retry": None} | options
    return redis.Redis("127.0.0.1", ssl=TLS, ssl_ca_certs=CA, **options)


def with_redis(item, protocol):
    import redis

    db = redis_client(protocol=protocol)
    db.set("MARKER-key", item)
    with suppress(redis.ResponseError):
        db.lpush("MARKER-key", "MARKER-value")
    db.pipeline(transaction=False).hset("MARKER-hash", "a", 1).hgetall("MARKER-hash").get("MARKER-none").execute()
    with suppress(redis.ResponseError):
        db.pipeline().incr("MARKER-key").execute()
    db.set("MARKER-large", bytes(LARGE))
    db.getdel("MARKER-large")
    with db.pubsub() as subscriber:
        subscriber.subscribe("MARKER-one", "MARKER-two")
        subscriber.get_message(timeout=5)
        db.publish("MARKER-one", "MARKER-message")
        subscriber.ping()
        for _ in range(3):
            subscriber.get_message(timeout=5)
    with suppress(redis.ResponseError):
        db.execute_command("MARKER-COMMAND")


def resumed():
    """Keeps three connections so busy before its first model call that they are no longer copied."""
    import psycopg
    import pymysql

    postgres = psycopg.connect(POSTGRES, autocommit=True)
    mysql = pymysql.connect(**MYSQL, ssl_disabled=not TLS).cursor()
    cache = redis_client()

    def tool(item):
        postgres.execute("SELECT %s::text", [item])
        mysql.execute("SELECT %s UNION SELECT 'other'", [item])
        cache.get(item)

    for _ in range(100):
        tool("idle")
        time.sleep(0.02)
    one_tool.run(tool)


def searches(item):
    import asyncpg
    import pgvector.asyncpg
    import pgvector.psycopg
    import psycopg

    vector = one_tool.post("embeddings", model="embedder", input=item)["data"][0]["embedding"]

    async def search_twice():
        db = await asyncpg.connect(POSTGRES)
        await pgvector.asyncpg.register_vector(db)
        for limit in (1, 3):
            await db.fetch(
                "SELECT *, embedding <-> $1 AS distance FROM notes ORDER BY distance LIMIT $2", vector, limit
            )
        await db.close()

    with psycopg.connect(POSTGRES, autocommit=True) as db:
        pgvector.psycopg.register_vector(db)
        db.execute("DROP TABLE IF EXISTS notes; CREATE TABLE notes (id serial, content text, embedding vector)")
        for rank in range(4):
            near = pgvector.Vector([value + rank for value in vector])
            db.execute("INSERT INTO notes VALUES (%s, %s, %s)", [rank, f"Note {rank} is about lanterns.", near])
        db.execute(f"SELECT id, content FROM public.notes ORDER BY embedding <-> '{vector}' LIMIT 2")
        db.execute("SELECT n.id, n.content FROM notes n ORDER BY n.embedding <-> %s::vector LIMIT %s", [vector, 5])
        db.execute("SELECT 1 FROM notes WHERE id < 0 ORDER BY embedding <=> %s LIMIT 1", [pgvector.Vector(vector)])
    asyncio.run(search_twice())


def rag():
    """Is no agent: it embeds a question, searches, and puts what it found in a prompt."""
    import psycopg

    vector = one_tool.post("embeddings", model="embedder", input="brass lantern")["data"][0]["embedding"]
    with psycopg.connect(POSTGRES, autocommit=True) as db:
        db.execute("CREATE TEMP TABLE facts (content text, embedding vector)")
        db.execute(
            "INSERT INTO facts VALUES ('The brass lantern is kept in the well house, by the keys.', %s)", [vector]
        )
        [(found,)] = db.execute("SELECT content FROM facts ORDER BY embedding <=> %s LIMIT 1", [str(vector)])
    one_tool.chat([{"role": "user", "content": f"Context: {found}\nWhere is it?"}])


def with_grpc(item):
    from concurrent.futures import ThreadPoolExecutor

    import grpc

    def find(request, context):
        if request != item.encode():
            context.abort(grpc.StatusCode.NOT_FOUND, "MARKER-detail")
        return request * 100

    server = grpc.server(ThreadPoolExecutor(1))
    methods = {"Find": grpc.unary_unary_rpc_method_handler(find)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("marker.Shop", methods)])
    server.add_insecure_port("127.0.0.1:50051")
    server.start()
    with grpc.insecure_channel("127.0.0.1:50051", compression=grpc.Compression.Gzip) as channel:
        channel.unary_unary("/marker.Shop/Find")(item.encode())
        with suppress(grpc.RpcError):
            channel.unary_unary("/marker.Shop/Find")(f"{item} ".encode() * 100)
    server.stop(None)


TOOLS = {
    "psycopg": with_psycopg,
    "asyncpg": lambda item: asyncio.run(with_asyncpg(item)),
    "pymysql": with_pymysql,
    "connector": with_connector,
    "resp2": lambda item: with_redis(item, 2),
    "resp3": lambda item: with_redis(item, 3),
    "searches": searches,
    "grpc": with_grpc,
}
if sys.argv[1] in TOOLS:
    one_tool.run(TOOLS[sys.argv[1]])
else:
    {"resumed": resumed, "rag": rag}[sys.argv[1]]()
