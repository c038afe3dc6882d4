"""Data directories and Redis's contents, to files and back."""

import json
import tarfile

# These files describe processes, and mean nothing once those have ended.
_OF_ONE_RUN = {"board", "embedder.sock", "gateway.json", "gateway.lock", "lock.mdb"}


def pack_directory(directory, archive):
    def anonymous(member):
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return None if member.name.rpartition("/")[2] in _OF_ONE_RUN else member

    with tarfile.open(archive, "w:xz") as tar:
        tar.add(directory, "data", filter=anonymous)


def unpack_directory(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extraction_filter = lambda member, _: member  # The archive is the project's own.
        tar.extractall(folder)
    return folder / "data"


def dump_redis(client, file):
    """Redis's contents as commands, since RDB files differ between versions. Nothing expires."""
    commands = [command for key in sorted(client.keys()) for command in _commands(client, key)]
    lines = (json.dumps([word.decode("latin-1") for word in each]) for each in commands)
    file.write_text("".join(f"{line}\n" for line in lines))


def load_redis(client, file):
    for line in file.read_text().splitlines():
        client.execute_command(*(word.encode("latin-1") for word in json.loads(line)))


def _commands(client, key):
    match client.type(key):
        case b"string":
            return [(b"SET", key, client.get(key))]
        case b"hash":
            return [(b"HSET", key, *pair) for pair in sorted(client.hgetall(key).items())]
        case b"set":
            return [(b"SADD", key, member) for member in sorted(client.smembers(key))]
        case b"zset":
            members = client.zrange(key, 0, -1, withscores=True)
            return [(b"ZADD", key, b"%.17g" % score, member) for member, score in members]
        case other:
            raise NotImplementedError(f"{key} is a {other}")
