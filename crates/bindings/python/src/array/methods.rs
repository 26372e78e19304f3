//! The methods of an array that Python calls.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::types::{PyBytes, PyList, PyString, PyTuple};
use remx::autograd::GradReq;
use remx::graph::Symbol;
use remx::{Array, DType, Error, ErrorKind, Mode, Op, Shape, Storage, Tensor, attrs, ensure, invalid};

use super::{Object, PyArray, Slot};
use crate::arithmetic::{ADD, DIV, EQ, GE, GT, LE, LT, MOD, MUL, NE, POW, SUB};
use crate::classes::{context, wrap_array, wrap_arrays};
use crate::deferred_compute::{defer, is_deferred_compute};
use crate::errors::{guard, reading, sized};
use crate::symbol::PySymbol;
use crate::{cuda_arrays, hooks, subscript, text};

/// The bytes of a C-contiguous Python buffer.
fn bytes_of(buffer: &PyUntypedBuffer, needed: usize) -> remx::Result<*mut [u8]> {
    let len = buffer.len_bytes();
    ensure!(
        buffer.is_c_contiguous() && len == needed,
        "a contiguous buffer of {needed} bytes is needed, not one of {len}"
    );
    let start = if len == 0 { std::ptr::dangling_mut() } else { buffer.buf_ptr().cast() };
    Ok(std::ptr::slice_from_raw_parts_mut(start, len))
}

#[pymethods]
impl PyArray {
    /// Another handle to the same array, or an empty one for a pickle to fill.
    #[new]
    #[pyo3(signature = (handle = None, writable = true))]
    fn new(handle: Option<Object<'_>>, writable: bool) -> PyResult<Self> {
        let mut node = None;
        let array = match handle {
            Some(mut handle) => {
                if !handle.is_instance_of::<Self>() {
                    handle = hooks::ARRAY_OF_POINTER.get(handle.py())?.call1((&handle,))?;
                }
                let other = handle.cast::<Self>()?.get();
                node.clone_from(&other.node.lock());
                other.array.clone()
            }
            None => Slot::default(),
        };
        Ok(Self { array, read_only: AtomicBool::new(!writable), node: node.into() })
    }

    /// Returns once the array is computed, which on the CPU it is. If computing it failed, this raises the error.
    fn wait_to_read(&self, py: Python<'_>) -> PyResult<()> {
        let array = self.array()?;
        reading(py, array, || array.wait())
    }

    /// A copy of a C-contiguous buffer.
    #[staticmethod]
    #[pyo3(signature = (source, dtype, shape, ctx, numpy = false))]
    fn _from_buffer<'py>(
        source: &Object<'py>,
        dtype: i64,
        shape: Vec<usize>,
        ctx: &Object,
        numpy: bool,
    ) -> PyResult<Object<'py>> {
        let buffer = PyUntypedBuffer::get(source)?;
        let context = context(ctx)?;
        let array = guard(|| {
            // SAFETY: the buffer stays exported, and the GIL keeps Python code from writing to it.
            let bytes = unsafe { &*bytes_of(&buffer, buffer.len_bytes())? };
            Array::new(Tensor::copy_of_bytes(DType::from_code(dtype)?, &shape, bytes)?, context)
        })?;
        wrap_array(source.py(), array, numpy)
    }

    /// Copies the elements, in row-major order, into a C-contiguous buffer.
    fn _to_buffer(&self, target: &Object) -> PyResult<()> {
        let array = self.array()?;
        let buffer = PyUntypedBuffer::get(target)?;
        reading(target.py(), array, || {
            ensure!(!buffer.readonly(), "the buffer is read-only");
            array.read()?.with_bytes(|bytes| {
                // SAFETY: the buffer stays exported, and its owner made it for this call.
                bytes_of(&buffer, bytes.len()).map(|to| unsafe { &mut *to }.copy_from_slice(bytes))
            })?
        })
    }

    /// A row-sparse array from `[values, indices]`, or a CSR one from `[values, indices, indptr]`.
    #[staticmethod]
    fn _from_parts<'py>(py: Python<'py>, shape: Vec<usize>, parts: Vec<Object<'py>>) -> PyResult<Object<'py>> {
        let parts = Self::all(&parts)?;
        let array = guard(|| {
            let tensor = match &parts.iter().map(|part| part.read()).collect::<remx::Result<Vec<_>>>()?[..] {
                [values, indices] => Tensor::row_sparse(&shape, indices, values),
                [values, indices, indptr] => Tensor::csr(&shape, indptr, indices, values),
                _ => Err(invalid!("a sparse array has two or three parts")),
            };
            Array::new(tensor?, parts[0].context())
        })?;
        wrap_array(py, array, false)
    }

    /// Copies of what [`Self::_from_parts`] takes.
    fn _parts<'py>(this: &Bound<'py, Self>, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let array = Self::operand(this)?;
        let parts = guard(|| {
            let sparse = array.read()?.sparse().cloned().ok_or_else(|| invalid!("the array is not sparse"))?;
            sparse.indices.check()?;
            let parts = [sparse.values, sparse.indices].into_iter().chain(sparse.indptr);
            parts.map(|part| Array::new(part, array.context())).collect::<remx::Result<Vec<_>>>()
        })?;
        wrap_arrays(py, parts, false)
    }

    /// Zeros in any storage.
    #[staticmethod]
    fn _zeros<'py>(stype: &str, dtype: i64, shape: Vec<usize>, ctx: &Object<'py>) -> PyResult<Object<'py>> {
        let context = context(ctx)?;
        let zeros =
            || Array::new(Tensor::zeros_stored(Storage::named(stype)?, DType::from_code(dtype)?, &shape)?, context);
        wrap_array(ctx.py(), guard(zeros)?, false)
    }

    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.array()?.shape())
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> PyResult<usize> {
        Ok(self.array()?.shape().len())
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> PyResult<usize> {
        Ok(self.array()?.size())
    }

    /// How the elements are stored: `'default'`, `'row_sparse'` or `'csr'`.
    #[getter]
    fn stype(&self) -> PyResult<&'static str> {
        Ok(self.array()?.storage().name())
    }

    /// Whether the array may be assigned to.
    #[getter]
    fn writable(&self) -> bool {
        !self.read_only.load(Relaxed)
    }

    #[setter]
    fn set_writable(&self, writable: bool) {
        self.read_only.store(!writable, Relaxed);
    }

    #[getter]
    fn _dtype_code(&self) -> PyResult<usize> {
        Ok(self.array()?.dtype() as usize)
    }

    #[getter]
    fn _device(&self) -> PyResult<(i32, i32)> {
        self.array().map(|array| (array.context().device as i32, array.context().id))
    }

    #[getter]
    fn _is_recorded(&self) -> PyResult<bool> {
        Ok(self.array()?.is_recorded())
    }

    /// Whether it is the result of a recorded call, and so no variable.
    #[getter]
    fn _is_result(&self) -> PyResult<bool> {
        Ok(matches!(self.array()?.origin(), Some(remx::autograd::Origin::Call(..))))
    }

    #[getter]
    fn _fresh_grad(&self) -> PyResult<bool> {
        Ok(self.array()?.has_fresh_grad())
    }

    #[setter(_fresh_grad)]
    fn set_fresh_grad(&self, fresh: &Object) -> PyResult<()> {
        self.array()?.set_fresh_grad(fresh.is_truthy()?);
        Ok(())
    }

    /// The symbol that stands for it in deferred compute, or `None`.
    #[getter]
    fn _node(&self) -> Option<PySymbol> {
        self.node.lock().clone().map(|entry| Symbol { outputs: vec![entry] }.into())
    }

    #[setter(_node)]
    fn set_node(&self, symbol: Option<&Bound<PySymbol>>) -> PyResult<()> {
        *self.node.lock() = guard(|| symbol.map(|symbol| symbol.get().symbol().single().cloned()).transpose())?;
        Ok(())
    }

    fn _attach_grad(&self, grad_req: &str, stype: &str) -> PyResult<()> {
        let array = self.array()?;
        guard(|| array.attach_grad(GradReq::named(grad_req)?, Storage::named(stype)?))
    }

    fn _mark_variable(&self, grad: &Object, grad_req: &str) -> PyResult<()> {
        let array = self.array()?;
        let grad = Self::of(grad)?;
        guard(|| array.mark_variable(grad, GradReq::named(grad_req)?))
    }

    fn _retain_grad(&self, grad: &Object, grad_req: &str) -> PyResult<()> {
        let array = self.array()?;
        let grad = Self::of(grad)?;
        guard(|| array.retain_grad(grad, GradReq::named(grad_req)?))
    }

    fn _drop_grad(&self) -> PyResult<()> {
        self.array()?.drop_grad();
        Ok(())
    }

    fn _grad<'py>(&self, py: Python<'py>, numpy: bool) -> PyResult<Option<Object<'py>>> {
        self.array()?.grad().map(|grad| wrap_array(py, grad, numpy)).transpose()
    }

    fn _detach<'py>(this: &Bound<'py, Self>, numpy: bool) -> PyResult<Object<'py>> {
        if is_deferred_compute() {
            return defer(this.py(), "detach", (this, numpy));
        }
        wrap_array(this.py(), Self::operand(this)?.detach(), numpy)
    }

    fn _shares_memory(&self, other: &Object) -> PyResult<bool> {
        Ok(self.array()?.shares_cell_with(Self::of(other)?))
    }

    /// Whether the two are dense and hold the very same value, as a copy does until either is written.
    fn _shares_value(&self, other: &Object) -> PyResult<bool> {
        let a = self.array()?;
        let b = Self::of(other)?;
        guard(|| {
            let a = a.read()?;
            let b = b.read()?;
            Ok(a.layout() == b.layout() && a.shares_buffer_with(&b))
        })
    }

    fn _overlaps(&self, other: &Object) -> PyResult<bool> {
        let [a, b] = [self.array()?, Self::of(other)?];
        Ok(a.overlaps(b) || guard(|| cuda_arrays::overlap(a, b))?)
    }

    /// A view under a shape that may have the codes of the `Reshape` operator.
    fn _reshape<'py>(
        this: &Bound<'py, Self>,
        shape: &Object<'py>,
        reverse: bool,
        numpy: bool,
    ) -> PyResult<Object<'py>> {
        if is_deferred_compute() {
            return defer(this.py(), "reshape", (this, shape, reverse, numpy));
        }
        let array = Self::operand(this)?;
        let codes = text::of_value(shape, false)?;
        let view = guard(|| {
            let op = Op::new("Reshape", attrs!(shape = codes, reverse = reverse))?;
            let shape: Shape = op.output_shape(&array.shape(), array.dtype()).map_err(Error::value)?;
            array.view(0, &shape)?.standing_for(|| Ok(op), array)
        })?;
        wrap_array(shape.py(), view, numpy)
    }

    #[pyo3(name = "_index")]
    fn index<'py>(this: &Bound<'py, Self>, key: &Object<'py>, numpy: bool) -> PyResult<Object<'py>> {
        if is_deferred_compute() {
            return defer(this.py(), "index", (this, key, numpy));
        }
        let array = Self::operand(this)?;
        let items = subscript::parse(key)?;
        wrap_array(key.py(), guard(|| array.index(&items, numpy))?, numpy)
    }

    fn __getitem__<'py>(this: &Bound<'py, Self>, key: &Object<'py>) -> PyResult<Object<'py>> {
        if is_deferred_compute() {
            return defer(this.py(), "index", (this, key, false));
        }
        let array = Self::operand(this)?;
        let items = subscript::parse(key)?;
        wrap_array(key.py(), guard(|| array.index(&items, Mode::current().numpy_shapes))?, false)
    }

    fn __setitem__(this: &Bound<'_, Self>, key: &Object, value: &Object) -> PyResult<()> {
        let array = Self::for_writing(this)?;
        let key = subscript::parse(key)?;
        let converted = subscript::as_array(value, Some(array.dtype()))?;
        let value = Self::of(&converted)?;
        // As in NumPy, a value that does not fit is a ValueError.
        let classify = |error: Error| if error.kind() == ErrorKind::Invalid { Error::value(error) } else { error };
        sized(converted.py(), value.size(), || array.set_index(&key, value).map_err(classify))
    }

    /// The record that a pickle holds.
    fn _record<'py>(this: &Bound<'py, Self>, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let array = Self::operand(this)?;
        let record = guard(|| remx::io::arrays::to_record(array))?;
        PyBytes::new_with(py, record.len(), |bytes| {
            bytes.copy_from_slice(&record);
            Ok(())
        })
    }

    fn _restore(&self, record: &[u8]) -> PyResult<()> {
        let Some(saved) = guard(|| remx::io::arrays::from_record(record))? else { return Ok(()) };
        match self.array.get() {
            Some(own) => guard(|| own.write(saved.read()?)),
            None => self.fill(saved),
        }
    }

    fn __hash__(this: &Bound<'_, Self>) -> usize {
        this.as_ptr().addr() / 16
    }

    fn __richcmp__<'py>(this: &Bound<'py, Self>, other: &Object<'py>, op: CompareOp) -> PyResult<Object<'py>> {
        if matches!(op, CompareOp::Eq | CompareOp::Ne) && (other.is_none() || other.is_instance_of::<PyString>()) {
            return Ok(other.py().NotImplemented().into_bound(other.py()));
        }
        let comparison = match op {
            CompareOp::Lt => &LT,
            CompareOp::Le => &LE,
            CompareOp::Eq => &EQ,
            CompareOp::Ne => &NE,
            CompareOp::Gt => &GT,
            CompareOp::Ge => &GE,
        };
        comparison.apply(this, other, false)
    }

    fn __add__<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> PyResult<Object<'py>> {
        ADD.apply(this, other, false)
    }

    fn __radd__<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> PyResult<Object<'py>> {
        ADD.apply(this, other, true)
    }

    fn __iadd__(this: &Bound<'_, Self>, other: &Object) -> PyResult<()> {
        ADD.update(this, other)
    }

    fn __sub__<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> PyResult<Object<'py>> {
        SUB.apply(this, other, false)
    }

    fn __rsub__<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> PyResult<Object<'py>> {
        SUB.apply(this, other, true)
    }

    fn __isub__(this: &Bound<'_, Self>, other: &Object) -> PyResult<()> {
        SUB.update(this, other)
    }

    fn __mul__<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> PyResult<Object<'py>> {
        MUL.apply(this, other, false)
    }

    fn __rmul__<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> PyResult<Object<'py>> {
        MUL.apply(this, other, true)
    }

    fn __imul__(this: &Bound<'_, Self>, other: &Object) -> PyResult<()> {
        MUL.update(this, other)
    }

    fn __truediv__<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> PyResult<Object<'py>> {
        DIV.apply(this, other, false)
    }

    fn __rtruediv__<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> PyResult<Object<'py>> {
        DIV.apply(this, other, true)
    }

    fn __itruediv__(this: &Bound<'_, Self>, other: &Object) -> PyResult<()> {
        DIV.update(this, other)
    }

    fn __mod__<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> PyResult<Object<'py>> {
        MOD.apply(this, other, false)
    }

    fn __rmod__<'py>(this: &Bound<'py, Self>, other: &Object<'py>) -> PyResult<Object<'py>> {
        MOD.apply(this, other, true)
    }

    fn __imod__(this: &Bound<'_, Self>, other: &Object) -> PyResult<()> {
        MOD.update(this, other)
    }

    fn __pow__<'py>(this: &Bound<'py, Self>, other: &Object<'py>, modulus: Option<&Object>) -> PyResult<Object<'py>> {
        no_modulus(modulus)?;
        POW.apply(this, other, false)
    }

    fn __rpow__<'py>(this: &Bound<'py, Self>, other: &Object<'py>, modulus: Option<&Object>) -> PyResult<Object<'py>> {
        no_modulus(modulus)?;
        POW.apply(this, other, true)
    }
}

fn no_modulus(modulus: Option<&Object>) -> PyResult<()> {
    if modulus.is_some() {
        return Err(PyTypeError::new_err("pow of an NDArray takes no modulus"));
    }
    Ok(())
}
