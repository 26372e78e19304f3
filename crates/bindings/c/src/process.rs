//! Errors, and the state of the library.
//!
//! A function returns 0, or -1 if it failed. A handle that it gives is the caller's to free. Any other list or text
//! stays valid until the thread calls the same function again, unless its function promises more.
//!
//! Device types are 1 (cpu), 2 (gpu), 3 (cpu_pinned) and
//! 5 (cpu_shared). Element types count from 0: float32, float64, float16, uint8, int32, int8, int64, bool, int16,
//! uint16, uint32, uint64, bfloat16.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use remx::DeviceId;
use remx::runtime::registry;

use crate::arrays::context;
use crate::prelude::*;

static NUMPY_SHAPES_EVERYWHERE: AtomicBool = AtomicBool::new(false);

thread_local! {
    static NUMPY_SHAPES_HERE: Cell<bool> = const { Cell::new(false) };
    pub(crate) static IS_RECORDING: Cell<bool> = const { Cell::new(false) };
    pub(crate) static IS_TRAINING: Cell<bool> = const { Cell::new(false) };
}

fn numpy_shapes() -> c_int {
    if NUMPY_SHAPES_EVERYWHERE.load(Relaxed) { 2 } else { NUMPY_SHAPES_HERE.get().into() }
}

/// The mode that a call from this thread runs in.
pub(crate) fn mode() -> Mode {
    Mode { recording: IS_RECORDING.get(), training: IS_TRAINING.get(), numpy_shapes: numpy_shapes() != 0 }
}

/// Why the last call that failed on this thread did so.
pub fn MXGetLastError() -> Text {
    crate::calls::last_error()
}

/// The release of MXNet that programs can expect: 10901.
pub fn MXGetVersion(out: Out<c_int>) -> Result {
    out.set(10901)
}

/// Makes the random numbers that follow repeatable.
pub fn MXRandomSeed(seed: c_int) -> Result {
    remx::random::seed(seed as u64);
    Ok(())
}

/// `MXRandomSeed` for one device.
pub fn MXRandomSeedContext(seed: c_int, dev_type: c_int, dev_id: c_int) -> Result {
    remx::random::seed_device(seed as u64, context(dev_type, dev_id)?.device_id())
}

/// The number of graphics cards that can be used.
pub fn MXGetGPUCount(out: Out<c_int>) -> Result {
    out.set(registry::gpu_count() as c_int)
}

/// The free and the total bytes of a graphics card.
pub fn MXGetGPUMemoryInformation64(dev: c_int, free_mem: Out<u64>, total_mem: Out<u64>) -> Result {
    let [free, total] = gpu_memory(dev)?;
    free_mem.set(free)?;
    total_mem.set(total)
}

/// `MXGetGPUMemoryInformation64`, which fails where a figure does not fit in an `int`.
pub fn MXGetGPUMemoryInformation(dev: c_int, free_mem: Out<c_int>, total_mem: Out<c_int>) -> Result {
    let [free, total] = gpu_memory(dev)?;
    total_mem.set(number(total, "the total memory")?)?;
    free_mem.set(number(free, "the free memory")?)
}

fn gpu_memory(dev: c_int) -> Result<[u64; 2]> {
    let usage = registry::device(DeviceId::Gpu(number(dev, "dev")?))?.usage().unwrap_or_default();
    Ok([usage.free, usage.total])
}

/// Gives back the memory that a graphics card keeps for later arrays. Other devices keep none to give.
pub fn MXStorageEmptyCache(dev_type: c_int, dev_id: c_int) -> Result {
    let device = context(dev_type, dev_id)?.device_id();
    if device.is_cpu() { Ok(()) } else { registry::device(device)?.empty_cache() }
}

/// Whether 0 in a shape is an empty axis and not an unknown one: no (0), on this thread (1), or on all threads (2).
pub fn MXIsNumpyShape(curr: Out<c_int>) -> Result {
    curr.set(numpy_shapes())
}

/// Sets that, and gives 1 if it held on this thread before. 0 also ends what 2 began for the other threads.
pub fn MXSetIsNumpyShape(is_np_shape: c_int, prev: Out<c_int>) -> Result {
    ensure!((0..=2).contains(&is_np_shape), "is_np_shape is {is_np_shape}, but needs to be 0, 1 or 2");
    let before = numpy_shapes() != 0;
    NUMPY_SHAPES_HERE.set(is_np_shape != 0);
    if is_np_shape != 1 {
        NUMPY_SHAPES_EVERYWHERE.store(is_np_shape == 2, Relaxed);
    }
    prev.set(before.into())
}

/// Fails if an operator has met a bad value that no read has reported. Work itself ends before its call returns.
pub fn MXNDArrayWaitAll() -> Result {
    remx::wait_all()
}

/// The same as `MXNDArrayWaitAll`, since nothing has to be shut down.
pub fn MXNotifyShutdown() -> Result {
    MXNDArrayWaitAll()
}
