//! The classes and functions that the extension needs from the Python package, which it never imports.
//!
//! The package registers one function that supplies them by name. Each is asked for on its first use, so the package
//! can load its larger modules lazily. `mxnet/_internal/hooks.py` has the other half.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

static PROVIDER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(register_hooks, module)?)
}

/// Sets the function that gives each hook for its name. The first one stays.
#[pyfunction]
fn register_hooks(py: Python<'_>, provider: Py<PyAny>) {
    PROVIDER.get_or_init(py, || provider);
}

/// One object of the Python package.
pub struct Hook {
    name: &'static str,
    object: PyOnceLock<Py<PyAny>>,
}

impl Hook {
    #[inline]
    pub fn get<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyAny>> {
        Ok(self.object.get_or_try_init(py, || self.fetch(py))?.bind(py))
    }

    #[cold]
    fn fetch(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let Some(provider) = PROVIDER.get(py) else {
            return Err(PyRuntimeError::new_err("the extension needs its package. Import mxnet first"));
        };
        provider.call1(py, (self.name,))
    }
}

macro_rules! hooks {
    ($($(#[$doc:meta])* $NAME:ident,)*) => {$(
        $(#[$doc])*
        pub static $NAME: Hook = Hook { name: stringify!($NAME), object: PyOnceLock::new() };
    )*};
}

hooks! {
    DENSE_ARRAY_CLASS,
    ROW_SPARSE_ARRAY_CLASS,
    CSR_ARRAY_CLASS,
    NUMPY_ARRAY_CLASS,
    SYMBOL_CLASS,
    NUMPY_SYMBOL_CLASS,
    /// The Python half of a `Custom` node.
    CUSTOM_OP_CLASS,
    /// `(url)`: a remote file or folder.
    REMOTE_CLASS,
    /// `(message) -> exception`, as are the next three.
    ERROR_CLASS,
    INDEX_ERROR_CLASS,
    MEMORY_ERROR_CLASS,
    VALUE_ERROR_CLASS,
    /// The classes of Python's numbers and NumPy's scalars.
    NUMBER_CLASSES,
    /// The argument that leaves an attribute at the operator's default.
    UNSET,
    /// `(dtype) -> str`, for anything that NumPy takes as a dtype.
    DTYPE_NAME,
    /// `(pointer) -> NDArray`, for a handle that a monitor's callback has cast with ctypes.
    ARRAY_OF_POINTER,
    /// `(value, dtype) -> NDArray`, for a subscript or a value that is assigned through one.
    ARRAY_FOR_SUBSCRIPT,
    /// `(name, hint, attr) -> (name, attrs)`: what the current scopes make of a new node.
    NAME_AND_ATTRS,
    /// `(array)`: tells this thread's trace, if it has one, that an eager call uses an array.
    NOTE_USE,
    /// `(name) -> function`: what takes the place of an eager call in deferred compute mode.
    DEFERRED_COMPUTE,
    /// `(function) -> inspect.Signature`.
    SIGNATURE,
}
