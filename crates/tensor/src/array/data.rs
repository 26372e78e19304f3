//! The shared, mutable storage behind an array and its views.
//!
//! A write is one update under the cell's lock. It works in place, unless a reader or the tape still has the old value:
//! then the buffer is copied first, so that no tensor ever changes.
//!
//! Exported memory can change without remx knowing. So only its cell keeps a tensor in it. Any other reader gets a copy,
//! or borrows the memory while it holds the lock.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};
use remx_ir::{DType, Element, Layout, Result, Shape, Tuple, copy_axes, ensure};
use remx_runtime::{Buffer, DeviceId, Export, Operand, interrupt};

use super::Locks;
use crate::context::Context;
use crate::effect::{Change, Effect};
use crate::placement;
use crate::tensor::{Index, Storage, Tensor};

/// The value of an array, and what no write changes about it.
struct Cell {
    value: Mutex<Tensor>,
    shape: Shape,
    dtype: DType,
    storage: Storage,
    is_exported: AtomicBool,
}

/// An [`Array`](super::Array) without its place in a recorded graph. Clones and views see each other's writes.
#[derive(Clone)]
pub struct ArrayData {
    cell: Arc<Cell>,
    /// For a view, its place among the cell's elements in row-major order.
    window: Option<Box<Layout>>,
    context: Context,
}

impl ArrayData {
    /// Holds a tensor that fills its buffer, which lies on the device of `context`.
    #[inline(always)]
    pub(crate) fn holding(tensor: Tensor, context: Context) -> Self {
        let cell = Cell {
            shape: copy_axes(&tensor.layout().shape),
            dtype: tensor.dtype(),
            storage: tensor.storage(),
            is_exported: tensor.is_exported().into(),
            value: Mutex::new(tensor),
        };
        Self { cell: Arc::new(cell), window: None, context }
    }

    /// The length of each axis.
    pub fn shape(&self) -> Shape {
        Shape::from_slice(self.lens())
    }

    #[inline]
    fn lens(&self) -> &[usize] {
        self.window.as_ref().map_or(&self.cell.shape, |window| &window.shape)
    }

    /// Where the first element lies among the cell's.
    fn start(&self) -> usize {
        self.window.as_ref().map_or(0, |window| window.offset)
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.lens().iter().product()
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.cell.dtype
    }

    /// How the elements are stored.
    #[inline]
    pub fn storage(&self) -> Storage {
        self.cell.storage
    }

    /// Where the array lives.
    #[inline]
    pub fn context(&self) -> Context {
        self.context
    }

    #[inline]
    pub(crate) fn is_view(&self) -> bool {
        self.window.is_some()
    }

    /// Whether another library has the address of its elements.
    #[inline]
    pub fn is_exported(&self) -> bool {
        self.cell.is_exported.load(Relaxed)
    }

    /// Tells this array's cell from all others. Cells are locked in the order of their ids.
    #[inline]
    pub(crate) fn cell_id(&self) -> usize {
        Arc::as_ptr(&self.cell).addr()
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, Tensor> {
        self.cell.value.lock()
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, Tensor>> {
        self.cell.value.try_lock()
    }

    /// Whether both are views of the same cell.
    pub fn shares_cell_with(&self, other: &Self) -> bool {
        self.cell_id() == other.cell_id()
    }

    /// Whether a write to one of the two can change the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        let address = |array: &Self| Some(array.lock().operand()?.buffer.as_export()?.address().addr().get());
        let bases = match (address(self), address(other)) {
            (Some(own), Some(others)) => [own, others],
            _ if self.shares_cell_with(other) => [0, 0],
            _ => return false,
        };
        let [a, b] = [(self, bases[0]), (other, bases[1])].map(|(array, base)| {
            let width = array.dtype().size();
            base + array.start() * width..base + (array.start() + array.size()) * width
        });
        a.start.max(b.start) < a.end.min(b.end)
    }

    /// A view of the elements from `start`, in row-major order.
    pub(super) fn window(&self, start: usize, shape: &[usize]) -> Result<Self> {
        ensure!(self.storage() == Storage::Dense, "a sparse array has no views. Convert it with tostype('default')");
        let layout = Layout::row_major(shape)?;
        let fits = start.checked_add(layout.size()).is_some_and(|end| end <= self.size());
        ensure!(fits, "shape {} needs more elements than shape {} has", Tuple(shape), Tuple(self.lens()));
        let window = Layout { offset: self.start() + start, ..layout };
        Ok(Self { cell: self.cell.clone(), window: Some(Box::new(window)), context: self.context })
    }

    /// Shares the elements, in row-major order, with another library, which may read and write them. The array and its
    /// views stay in that memory for good.
    pub fn export(&self) -> Result<Export> {
        let context = self.context;
        ensure!(context.device_id().is_cpu(), "an array on {context} cannot be shared. Copy it to mx.cpu() first");
        let mut cell = self.lock_for_sharing()?;
        let can_stay = cell.layout().is_row_major() && cell.fills_its_buffer() && cell.buffer_mut().is_some();
        if !can_stay && !cell.is_exported() {
            let copy = cell.with_bytes(Buffer::copy_of)??;
            *cell = Tensor::from_buffer(self.dtype(), Layout::row_major(&self.cell.shape)?, Arc::new(copy));
        }
        let export = exported_buffer(&mut cell)?.export();
        self.cell.is_exported.store(true, Relaxed);
        let width = self.dtype().size();
        Ok(export.narrow(self.start() * width, self.size() * width))
    }

    /// [`Self::export`] for an array on a GPU. `lend` is shown the buffer, and the byte at which the elements start.
    pub fn export_on_gpu<R>(&self, lend: impl FnOnce(&Buffer, usize) -> Result<R>) -> Result<R> {
        let context = self.context;
        ensure!(!context.device_id().is_cpu(), "an array on {context} has no memory on a GPU");
        let mut cell = self.lock_for_sharing()?;
        let buffer = own_buffer(&mut cell)?;
        let loan = interrupt::masked(|| lend(buffer, self.start() * self.dtype().size()))?;
        buffer.export_on_gpu();
        self.cell.is_exported.store(true, Relaxed);
        Ok(loan)
    }

    fn lock_for_sharing(&self) -> Result<MutexGuard<'_, Tensor>> {
        let is_dense = self.storage() == Storage::Dense;
        ensure!(is_dense, "a sparse array cannot be shared. Convert it with tostype('default')");
        self.await_deferred()?;
        Ok(self.lock())
    }

    /// Waits, without the lock, for a value that is deferred. A failure gives its error.
    fn await_deferred(&self) -> Result {
        let cell = self.lock();
        if cell.operand().is_some() {
            return Ok(());
        }
        let value = cell.clone();
        drop(cell);
        value.arrived()
    }

    /// Shows a foreign kernel some dense arrays in row-major order, as one update. It may write in place those that come
    /// with `true`, since nothing else holds their buffers.
    pub fn with_operands<R>(arrays: &[(&Self, bool)], launch: impl FnOnce(&[Operand]) -> Result<R>) -> Result<R> {
        for (array, _) in arrays {
            let is_dense = array.storage() == Storage::Dense;
            ensure!(is_dense, "a kernel cannot take a sparse array. Convert it with tostype('default')");
            array.await_deferred()?;
        }
        interrupt::masked(|| {
            let mut locks = Locks::of(arrays.iter().map(|(array, _)| *array));
            for (array, _) in arrays.iter().filter(|(_, is_written)| *is_written) {
                locks.with_cell(array, |cell| own_buffer(cell).map(Buffer::forget_derived))?;
            }
            let values = arrays.iter().map(|(array, _)| locks.borrow(array)?.contiguous());
            let values = values.collect::<Result<Vec<_>>>()?;
            let operands = values.iter().map(Tensor::operand).collect::<Option<Vec<_>>>();
            launch(&operands.ok_or_else(|| remx_ir::invalid!("an array was replaced while it was given to a kernel"))?)
        })
    }

    /// The elements in row-major order, converted to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.read()?.to_vec()
    }

    /// The value at this moment. Later writes do not change it.
    #[inline]
    pub fn read(&self) -> Result<Tensor> {
        if !self.is_view() {
            let cell = self.lock();
            if !cell.is_exported() {
                return Ok(cell.clone());
            }
        }
        self.read_view_or_export()
    }

    #[inline(never)]
    fn read_view_or_export(&self) -> Result<Tensor> {
        self.borrow_from(&mut self.lock())?.unexported()
    }

    /// Returns once the value has been computed, or gives the error that kept it from that.
    pub fn wait(&self) -> Result {
        if !self.is_exported() {
            return self.read()?.wait();
        }
        if self.context.device_id().is_cpu() {
            return Ok(());
        }
        // The memory cannot be held during the wait. A copy of one element comes behind the same work.
        let mut cell = self.lock();
        let sample = self.borrow_from(&mut cell)?.flatten()?.narrow(0, 0, self.size().min(1))?.unexported()?;
        drop(cell);
        sample.wait()
    }

    /// The value in the locked cell. If it is exported, it must be dropped before the lock is.
    #[inline]
    pub(super) fn borrow_from(&self, cell: &mut Tensor) -> Result<Tensor> {
        let Some(window) = &self.window else { return Ok(cell.clone()) };
        make_row_major(cell)?;
        Ok(cell.view(Layout { offset: cell.layout().offset + window.offset, ..(**window).clone() }))
    }

    /// Replaces the value with one of the same shape and type.
    pub fn write(&self, value: Tensor) -> Result {
        self.write_to(&mut self.lock(), value)
    }

    /// Replaces the value with a function of it. No other write comes between the two.
    pub(crate) fn update(&self, change: impl FnOnce(Tensor) -> Result<Tensor>) -> Result {
        let mut cell = self.lock();
        let new = change(self.borrow_from(&mut cell)?.unexported()?)?;
        self.write_to(&mut cell, new)
    }

    /// Makes the change that an operator has asked for in this array.
    pub fn apply(&self, effect: &Effect) -> Result {
        match effect.change {
            Change::Replace => self.write(effect.value.clone()),
            Change::BlendInBackward { momentum } => {
                self.update(|old| old.zip(&effect.value, |old, new| old * momentum + new * (1.0 - momentum)))
            }
        }
    }

    /// [`Self::write`] to the locked cell.
    pub(super) fn write_to(&self, cell: &mut Tensor, value: Tensor) -> Result {
        let [given, needed] = [value.shape(), self.lens()].map(Tuple);
        ensure!(given.0 == needed.0, "a result of shape {given} cannot be written to an array of shape {needed}");
        let [given, needed] = [value.dtype(), self.dtype()];
        ensure!(given == needed, "a result of dtype {given} cannot be written to an array of dtype {needed}");
        if cell.is_exported() || self.size() < cell.size() {
            return self.set_index_in(cell, &[], value);
        }
        let value = if self.is_view() { value.detach().reshape(&self.cell.shape)? } else { value };
        cell.overwrite(value, self.context.device_id())
    }

    /// `self[key] = value` in the locked cell of a dense array, at the cost of the elements that are written.
    pub(super) fn set_index_in(&self, cell: &mut Tensor, key: &[Index], value: Tensor) -> Result {
        let device = self.context.device_id();
        let mut value = value.with_grad_fn(None);
        if value.operand().is_none() {
            value = value.dense()?;
        }
        value = value.to_device(device)?;
        // A part of this very buffer would count as a reader of the old value, and have all of it copied.
        if value.shares_buffer_with(cell) || value.is_exported() {
            value = placement::scope(device, || value.compact())?;
        }
        let was_exported = cell.is_exported();
        if was_exported {
            exported_buffer(cell)?;
        }
        placement::scope(device, || {
            let place = match &self.window {
                Some(window) => {
                    make_row_major(cell)?;
                    Layout::clone(window)
                }
                None => cell.packed_layout(cell.shape())?,
            };
            cell.set_index_within(&place, key, &value)
        })?;
        if cell.device() != device {
            // Indices on a GPU take the result there.
            *cell = cell.clone().to_device(device)?;
        }
        ensure!(cell.is_exported() == was_exported, "the write could not be made in the memory that the array shares");
        Ok(())
    }
}

fn make_row_major(cell: &mut Tensor) -> Result {
    if !cell.layout().is_row_major() {
        *cell = placement::scope(DeviceId::Cpu, || cell.contiguous())?;
    }
    Ok(())
}

/// The buffer of a locked cell, which is first made row-major and its own.
fn own_buffer(cell: &mut Tensor) -> Result<&mut Buffer> {
    let can_stay = cell.layout().is_row_major() && cell.fills_its_buffer() && cell.buffer_mut().is_some();
    if !can_stay && !cell.is_exported() {
        *cell = placement::scope(cell.device(), || cell.copied(Layout::row_major(cell.shape())?))?;
    }
    exported_buffer(cell)
}

/// The buffer of a cell that is exported, or about to be. Nothing but a holder of the lock can have it.
fn exported_buffer(cell: &mut Tensor) -> Result<&mut Buffer> {
    cell.buffer_mut().ok_or_else(|| remx_ir::invalid!("an operator has kept a view of memory that is exported"))
}
