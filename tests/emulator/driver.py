"""The CUDA driver API. Work is queued, as on a card, and runs only when somebody waits for it.

So a stream that should have waited for another runs first, and the missing wait shows.
"""

import collections
import ctypes
import itertools
import struct
import threading

from tests.emulator.exports import Fault, Library, exported, insist, put
from tests.emulator.memory import ILLEGAL_ADDRESS, Memory, opened

DEVICES = 2
INVALID_VALUE, INVALID_DEVICE, INVALID_CONTEXT, INVALID_HANDLE, LAUNCH_FAILED = (
    1,
    101,
    201,
    400,
    719,
)
CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 900, 901
ATTRIBUTES = {16: 2, 75: 9, 76: 0}  # multiprocessors, and compute capability 9.0
LEGACY_STREAM, NON_BLOCKING = 1, 1
LONGEST_QUEUE = 256
MAX_PARAMETERS = 64
MAX_NUMBER = 64  # that may stand beside the pointers in a structure


class Stream:
    def __init__(self, device):
        self.device, self.queue = device, collections.deque()
        self.given = 0
        self.is_draining = False


class Driver(Library):
    def __init__(self, runtime):
        super().__init__()
        self.memory, self.counts = Memory(), collections.Counter()
        self._runtime, self._thread = runtime, threading.local()
        self._streams, self._events, self._handles = {}, {}, itertools.count(0x1000)
        self._default_streams = [Stream(device) for device in range(DEVICES)]
        self._draining, self._fault = threading.RLock(), None
        self._recording, self._graphs = None, {}
        self._modules, self._functions, self._pinned = [], [], {}
        runtime.launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 3
        self._resolver = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(self._resolve)
        ctypes.c_void_p.in_dll(runtime, "resolve").value = _address(self._resolver)

    def _resolve(self, name):
        function = getattr(self.exports, name.decode(), None)
        return function and _address(function)

    @property
    def _contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    @property
    def device(self):
        insist(self._contexts, INVALID_CONTEXT, "no context is current in this thread")
        return self._contexts[-1] - 1

    def find(self, address, nbytes=1):
        return self.memory.find(address, nbytes, self.device)

    def _stream(self, handle):
        is_default = handle == LEGACY_STREAM
        stream = self._default_streams[self.device] if is_default else self._streams.get(handle)
        insist(stream and stream.device == self.device, INVALID_HANDLE, "not this device's stream")
        return stream

    def enqueue(self, handle, allocations, work):
        stream = self._stream(handle)
        if self._recording is not None:
            self._recording.append((allocations, work))
            return
        stream.given += 1
        stream.queue.append((stream.given, allocations, work))
        if len(stream.queue) > LONGEST_QUEUE:
            self._drain(stream)

    def _drain(self, stream, last=float("inf")):
        with self._draining:
            if stream.is_draining:  # a finalizer ran in the middle of an operation
                return
            stream.is_draining = True
            try:
                while stream.queue and stream.queue[0][0] <= last:
                    _, allocations, work = stream.queue.popleft()
                    with opened(allocations):
                        work()
            except Fault as fault:
                self._fault = fault
                stream.queue.clear()
            finally:
                stream.is_draining = False

    @exported("u")
    def cuInit(self, flags):
        pass

    @exported("p")
    def cuDriverGetVersion(self, version):
        put(version, 13000, ctypes.c_int)

    @exported("ip")
    def cuGetErrorString(self, status, text):
        put(text, ctypes.addressof(self.last_complaint))

    @exported("p")
    def cuDeviceGetCount(self, count):
        put(count, DEVICES, ctypes.c_int)

    @exported("pi")
    def cuDeviceGet(self, device, number):
        insist(0 <= number < DEVICES, INVALID_DEVICE, "no such device")
        put(device, number, ctypes.c_int)

    @exported("pii")
    def cuDeviceGetName(self, name, size, device):
        ctypes.memmove(name, b"Emulated device\0", 16)

    @exported("pii")
    def cuDeviceGetAttribute(self, value, which, device):
        put(value, ATTRIBUTES[which], ctypes.c_int)

    @exported("pi")
    def cuDevicePrimaryCtxRetain(self, context, device):
        put(context, device + 1)

    @exported("p")
    def cuCtxPushCurrent(self, context):
        self._contexts.append(context)

    @exported("p")
    def cuCtxPopCurrent(self, context):
        put(context, self._contexts.pop())

    @exported("pu")
    def cuStreamCreate(self, stream, flags):
        insist(flags == NON_BLOCKING, INVALID_VALUE, "blocking streams are not emulated")
        self._streams[handle := next(self._handles)] = Stream(self.device)
        put(stream, handle)

    def _wait(self, stream, last=float("inf")):
        self._refuse_while_recording("waiting")
        self.counts["wait"] += 1
        self._drain(stream, last)
        if self._fault:
            raise self._fault

    @exported("p")
    def cuStreamSynchronize(self, stream):
        self._wait(self._stream(stream))

    @exported("pu")
    def cuEventCreate(self, event, flags):
        self._events[handle := next(self._handles)] = Stream(None), 0
        put(event, handle)

    @exported("pp")
    def cuEventRecord(self, event, handle):
        self._refuse_while_recording("an event")
        insist(event in self._events, INVALID_HANDLE, "no such event")
        self._events[event] = self._stream(handle), self._stream(handle).given

    @exported("p")
    def cuEventSynchronize(self, event):
        self._wait(*self._events[event])

    @exported("ppu")
    def cuStreamWaitEvent(self, stream, event, flags):
        self._refuse_while_recording("waiting for an event")
        awaited = self._events[event]
        self.enqueue(stream, [], lambda: self._drain(*awaited))

    @exported("p")
    def cuEventDestroy(self, event):
        del self._events[event]

    def recover(self):
        """A fault is sticky, as on a card. Returns it, and forgets it."""
        for stream in *self._streams.values(), *self._default_streams:
            self._drain(stream)
        fault, self._fault = self._fault, None
        return fault

    @exported("pip")
    def cuPointerGetAttribute(self, value, which, address):
        insist(which == 9, INVALID_VALUE, "only the device's number is emulated")
        put(value, self.memory.find(address, 1).device, ctypes.c_int)

    @exported("pz")
    def cuMemAlloc(self, address, nbytes):
        self._refuse_while_recording("allocating")
        put(address, self.memory.allocate(nbytes, self.device))

    @exported("p")
    def cuMemFree(self, address):
        self._refuse_while_recording("freeing")
        self.memory.free(address)

    @exported("pp")
    def cuMemGetInfo(self, free, total):
        put(free, max(self.memory.capacity - self.memory.used, 0))
        put(total, self.memory.capacity)

    @exported("pzu")
    def cuMemHostAlloc(self, address, nbytes, flags):
        block = ctypes.create_string_buffer(b"\xff" * nbytes)
        self._pinned[ctypes.addressof(block)] = block
        put(address, ctypes.addressof(block))

    @exported("ppu")
    def cuMemHostGetDevicePointer(self, address, host, flags):
        insist(host in self._pinned, INVALID_VALUE, "not pinned memory")
        put(address, host)

    @exported("ppzp")
    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        self._refuse_while_recording("a copy from pageable memory")
        self.counts["upload"] += 1
        staged = source if source in self._pinned else ctypes.string_at(source, nbytes)
        self.counts["pinned upload"] += source in self._pinned
        self.enqueue(
            stream, [self.find(target, nbytes)], lambda: ctypes.memmove(target, staged, nbytes)
        )

    @exported("ppzp")
    def cuMemcpyDtoDAsync(self, target, source, nbytes, stream):
        both = [self.find(target, nbytes), self.find(source, nbytes)]
        self.enqueue(stream, both, lambda: ctypes.memmove(target, source, nbytes))

    @exported("ppzp")
    def cuMemcpyDtoHAsync(self, target, source, nbytes, stream):
        self.counts["download"] += 1
        self.enqueue(
            stream, [self.find(source, nbytes)], lambda: ctypes.memmove(target, source, nbytes)
        )

    @exported("puzp")
    def cuMemsetD8Async(self, target, value, nbytes, stream):
        self.enqueue(
            stream, [self.find(target, nbytes)], lambda: ctypes.memset(target, value & 255, nbytes)
        )

    @exported("puzp")
    def cuMemsetD32Async(self, target, value, count, stream):
        words = struct.pack("I", value) * count
        self.enqueue(
            stream,
            [self.find(target, len(words))],
            lambda: ctypes.memmove(target, words, len(words)),
        )

    def _refuse_while_recording(self, what):
        if self._recording is not None:
            self._is_spoiled = True
            raise Fault(CAPTURE_UNSUPPORTED, f"{what} is not allowed while a graph is recorded")

    @exported("pi")
    def cuStreamBeginCapture(self, stream, mode):
        self._refuse_while_recording("another recording")
        self._recording, self._is_spoiled = [], False

    @exported("pp")
    def cuStreamEndCapture(self, stream, graph):
        recorded, self._recording = self._recording, None
        insist(not self._is_spoiled, CAPTURE_INVALIDATED, "the recording was spoiled")
        self._graphs[id(recorded)] = recorded
        put(graph, id(recorded))

    @exported("ppz")
    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        copied = list(self._graphs[graph])
        self._graphs[id(copied)] = copied
        put(executable, id(copied))

    @exported("pp")
    def cuGraphLaunch(self, executable, stream):
        self.counts["graph"] += 1
        for allocations, work in self._graphs[executable]:
            live = all(self.find(each.start) is each for each in allocations)
            insist(live, ILLEGAL_ADDRESS, "the graph uses memory that has been freed")
            self.enqueue(stream, allocations, work)

    @exported("p")
    def cuGraphDestroy(self, graph):
        del self._graphs[graph]

    cuGraphExecDestroy = cuGraphDestroy

    @exported("pp")
    def cuModuleLoadData(self, module, image):
        self._modules.append((ctypes.CDLL(ctypes.string_at(image).decode()), self.device))
        put(module, len(self._modules))

    @exported("ppp")
    def cuModuleGetFunction(self, function, module, name):
        (library, device), name = self._modules[module - 1], ctypes.string_at(name).decode()
        sizes = (ctypes.c_int * MAX_PARAMETERS)()
        library[f"describe_{name}"](sizes)
        entry = _address(library[f"invoke_{name}"])
        self._functions.append((name, entry, list(filter(None, sizes)), device))
        put(function, len(self._functions))

    @exported("puuuuuuuppp")
    def cuLaunchKernel(self, function, *configuration):
        columns, rows, depth, threads, *unused, shared, stream, table, extra = configuration
        name, entry, sizes, device = self._functions[function - 1]
        self.counts[name] += 1
        insist(device == self.device, INVALID_HANDLE, "this kernel was loaded on another device")
        insist(columns and 0 < rows < 2**16 and 0 < threads <= 1024, INVALID_VALUE, "a bad grid")
        insist((depth, *unused, shared, extra) == (1, 1, 1, 0, 0), INVALID_VALUE, "not emulated")
        addresses = struct.unpack(f"{len(sizes)}P", ctypes.string_at(table, 8 * len(sizes)))
        values = list(map(ctypes.string_at, addresses, map(abs, sizes)))
        packed = b"".join(value for value, size in zip(values, sizes, strict=True) if size < 0)
        pointers = set(memoryview(packed).cast("P")) - {*range(MAX_NUMBER), *self._pinned}

        def run():
            copied = (ctypes.c_char_p * len(values))(*values)
            with opened(self._named_in(*pointers) if name == "map_many" else []):
                outcome = self._runtime.launch(entry, copied, columns, rows, threads)
            insist(outcome != 1, ILLEGAL_ADDRESS, f"{name} touched memory that is not its own")
            insist(outcome != 2, LAUNCH_FAILED, f"only some threads of {name} reached a barrier")

        self.enqueue(stream, list(map(self.find, pointers)), run)

    def _named_in(self, address):
        """The allocations into which a table in device memory points."""
        table = self.memory.find(address, 1)
        words = set(memoryview(ctypes.string_at(address, table.end - address)).cast("P"))
        return list(set(filter(None, map(self.memory.holder_of, words))))


def _address(function):
    return ctypes.cast(function, ctypes.c_void_p).value
