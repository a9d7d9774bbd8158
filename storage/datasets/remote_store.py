"""A read-only zarr store over `paths`, so that zarr reads every URL that highband does."""

import asyncio

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.buffer import cpu
from zarr.storage import MemoryStore

from highband.pipeline.errors import HighbandError
from highband.storage import paths


class RemoteZarrStore(MemoryStore):
    """The files under `url`. Each is fetched whole when zarr asks for it, and is not kept."""

    def __init__(self, url: str) -> None:
        super().__init__(read_only=True)
        self.url = url

    async def get(
        self, key: str, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        """Return the content of the file `key`, or None if it is missing."""
        url = paths.join(self.url, key)
        try:
            content = await asyncio.to_thread(paths.read_bytes, url)
        except FileNotFoundError:
            return None
        except OSError as error:  # a lost connection must not pass for a damaged file
            raise HighbandError(f"{url}: cannot be read: {error.strerror}") from error
        return await MemoryStore({key: cpu.Buffer.from_bytes(content)}).get(key, prototype, byte_range)
