//! The pointers that C passes, as types that safe code can use.
//!
//! The caller promises that a pointer which is not null is valid for the call, that text ends with a zero, and that a
//! list is as long as its count says. An exported wrapper passes those promises to [`Pointer::from_raw`], [`slice`] and
//! [`pointers`], which check what can be checked. Their results borrow from the wrapper, so none outlives the call.
//! [`Handle`] and [`Text`] only go out to C, and cannot be dereferenced.

use std::any::{TypeId, type_name};
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::fmt::Display;
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use remx::{Attrs, Result, bail, ensure, invalid};

/// The type of a parameter that is a list: a slice in Rust, and in C a pointer to `count` items.
///
/// The count is an expression over the function's numbers and its other lists. The wrapper evaluates it, so the
/// function cannot pair a pointer with the wrong length. An empty list may be null.
macro_rules! list {
    ($item:ty; $count:expr) => {
        &[$item]
    };
}
pub(crate) use list;

/// A byte of a list that C declares as `void *`.
pub type Void = u8;

/// A byte of a list that C declares as `char *`.
pub type Char = u8;

/// A count or a length, in any of C's integer types.
pub trait Count: Display + Copy + TryInto<usize> {}

impl<N: Display + Copy + TryInto<usize>> Count for N {}

/// The type of a parameter, or of an item of a list, that is a pointer in C.
pub trait Pointer<'call>: Sized {
    /// # Safety
    ///
    /// `raw` is null, or is what the header declares for this type and stays valid for `'call`.
    unsafe fn from_raw(raw: &'call *mut c_void, name: &str) -> Result<Self>;
}

impl<'call, P: Pointer<'call>> Pointer<'call> for Option<P> {
    unsafe fn from_raw(raw: &'call *mut c_void, name: &str) -> Result<Self> {
        if raw.is_null() {
            return Ok(None);
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { P::from_raw(raw, name) }.map(Some)
    }
}

impl<'call> Pointer<'call> for &'call CStr {
    unsafe fn from_raw(raw: &'call *mut c_void, name: &str) -> Result<Self> {
        check_not_null(*raw, name)?;
        // SAFETY: text that is not null ends with a zero.
        Ok(unsafe { CStr::from_ptr(raw.cast()) })
    }
}

impl<'call> Pointer<'call> for &'call str {
    unsafe fn from_raw(raw: &'call *mut c_void, name: &str) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        let text = unsafe { <&CStr>::from_raw(raw, name) }?;
        text.to_str().map_err(|_| invalid!("{name} is not UTF-8"))
    }
}

impl<'call> Pointer<'call> for &'call Path {
    unsafe fn from_raw(raw: &'call *mut c_void, name: &str) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        let text = unsafe { <&CStr>::from_raw(raw, name) }?;
        Ok(Path::new(OsStr::from_bytes(text.to_bytes())))
    }
}

pub fn check_not_null<T>(raw: *const T, name: &str) -> Result {
    ensure!(!raw.is_null(), "{name} is a null pointer");
    Ok(())
}

/// A list of numbers.
///
/// # Safety
///
/// `start` is null, or points to `count` items that stay valid and unchanged while it is borrowed.
pub unsafe fn slice<'call, T>(start: &'call *mut c_void, count: impl Count, name: &str) -> Result<&'call [T]> {
    let max_len = isize::MAX as usize / size_of::<T>();
    let len = match count.try_into() {
        Ok(0) => return Ok(&[]),
        Ok(len) if len <= max_len => len,
        _ => bail!("{name} cannot have {count} items"),
    };
    let start = start.cast::<T>();
    check_not_null(start, name)?;
    ensure!(start.is_aligned(), "{name} is not aligned for its type");
    // SAFETY: it is aligned and not null, so it has that many items.
    Ok(unsafe { std::slice::from_raw_parts(start, len) })
}

/// A list of handles or texts.
///
/// # Safety
///
/// The list is as [`slice`] asks, and each item as [`Pointer::from_raw`] asks.
pub unsafe fn pointers<'call, P: Pointer<'call>>(
    start: &'call *mut c_void,
    count: impl Count,
    name: &str,
) -> Result<Vec<P>> {
    // SAFETY: the caller's promises are passed on.
    unsafe { slice(start, count, name)?.iter().map(|item| P::from_raw(item, name)).collect() }
}

/// A count from C as a length, or a length as one of C's types.
pub fn number<A: Display + Copy, B: TryFrom<A>>(value: A, name: &str) -> Result<B> {
    B::try_from(value).map_err(|_| invalid!("{name} is {value}, which is out of range for this function"))
}

/// [`number`] for a list.
pub fn numbers<A: Display + Copy, B: TryFrom<A>>(values: &[A], name: &str) -> Result<Vec<B>> {
    values.iter().map(|&value| number(value, name)).collect()
}

/// Pairs names with their values.
pub fn attrs_of(keys: &[&str], values: &[&str]) -> Attrs {
    keys.iter().copied().zip(values.iter().copied()).collect()
}

/// The number of offsets of a ragged table: where each row starts, and where the last one ends.
pub fn indptr_len(rows: u32) -> u64 {
    if rows == 0 { 0 } else { u64::from(rows) + 1 }
}

/// The number of items of a ragged table.
pub fn items_len<I: Copy + Default>(indptr: &[I]) -> I {
    indptr.last().copied().unwrap_or_default()
}

/// The rows of a ragged table, whose offsets are the parameter `name`.
pub fn rows<'a, T, I: Display + Copy>(items: &'a [T], indptr: &[I], name: &str) -> Result<Vec<&'a [T]>>
where
    usize: TryFrom<I>,
{
    let indptr: Vec<usize> = numbers(indptr, name)?;
    ensure!(indptr.is_sorted(), "{name} is {indptr:?}, but must not decrease");
    Ok(indptr.windows(2).map(|ends| &items[ends[0]..ends[1]]).collect())
}

/// What a handle can stand for.
pub trait Object: Send + Sync + Sized + 'static {}

/// Every handle is `void *` to C, so each says what it is.
#[repr(C)]
struct Tagged<T> {
    tag: TypeId,
    object: T,
}

/// An object on its way out to C. It comes back as a reference, or for good as [`Owned`].
#[repr(transparent)]
pub struct Handle<T>(*mut Tagged<T>);

// SAFETY: objects are `Send` and `Sync`.
unsafe impl<T: Object> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Object> Sync for Handle<T> {}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T: Object> Handle<T> {
    pub const NULL: Self = Self(std::ptr::null_mut());

    pub fn new(object: T) -> Self {
        Self(Box::into_raw(Box::new(Tagged { tag: TypeId::of::<T>(), object })))
    }
}

impl<'call, T: Object> Pointer<'call> for &'call T {
    unsafe fn from_raw(raw: &'call *mut c_void, name: &str) -> Result<Self> {
        check_not_null(*raw, name)?;
        // SAFETY: a live handle of any kind starts with its tag.
        let tag = unsafe { *raw.cast::<TypeId>() };
        if tag != TypeId::of::<T>() {
            bail!("{name} is not the handle of a {}", type_name::<T>().rsplit("::").next().unwrap_or_default());
        }
        // SAFETY: the tag says that it is a `T`.
        Ok(unsafe { &(*raw.cast::<Tagged<T>>()).object })
    }
}

/// A handle that C gives back for good. As with `free`, it may be null.
pub struct Owned<T>(Option<Box<Tagged<T>>>);

impl<T: Object> Pointer<'_> for Owned<T> {
    unsafe fn from_raw(raw: &*mut c_void, name: &str) -> Result<Self> {
        if raw.is_null() {
            return Ok(Self(None));
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { <&T>::from_raw(raw, name) }?;
        // SAFETY: it is the handle of a `T`, so `Handle::new` made the box, and C no longer uses it.
        Ok(Self(Some(unsafe { Box::from_raw(raw.cast()) })))
    }
}

impl<T> Owned<T> {
    pub fn free(self) -> Result {
        drop(self.0);
        Ok(())
    }
}

/// `const char *`, on its way out to C.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(pub *const c_char);

/// Where one result goes. It is not a `&mut`, because C may pass one address for several results.
pub struct Out<'call, T> {
    place: *mut T,
    call: PhantomData<&'call ()>,
}

impl<'call, T> Pointer<'call> for Out<'call, T> {
    unsafe fn from_raw(raw: &'call *mut c_void, name: &str) -> Result<Self> {
        check_not_null(*raw, name)?;
        Ok(Self { place: raw.cast(), call: PhantomData })
    }
}

impl<T> Out<'_, T> {
    pub fn set(self, value: T) -> Result {
        // SAFETY: `from_raw` was promised room for one value.
        unsafe { self.place.write_unaligned(value) };
        Ok(())
    }

    /// # Safety
    ///
    /// There is room for all the values.
    pub unsafe fn set_all(self, values: impl IntoIterator<Item = T>) {
        for (index, value) in values.into_iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { self.place.add(index).write_unaligned(value) };
        }
    }

    /// # Safety
    ///
    /// C has put a value here.
    pub unsafe fn get(&self) -> T
    where
        T: Copy,
    {
        // SAFETY: the caller's promise.
        unsafe { self.place.read_unaligned() }
    }
}

/// A function of the caller's, which stays valid for as long as the object that it is given to.
#[derive(Clone, Copy)]
pub struct Callback<F>(pub F);

impl<F: Copy> Pointer<'_> for Callback<F> {
    unsafe fn from_raw(raw: &*mut c_void, name: &str) -> Result<Self> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        check_not_null(*raw, name)?;
        // SAFETY: the header declares a pointer to a function of type `F`, and it is not null.
        Ok(Self(unsafe { std::mem::transmute_copy(raw) }))
    }
}

/// What the caller wants its callback to be given.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Opaque(*mut c_void);

// SAFETY: it is only handed back, on a thread that the caller chose.
unsafe impl Send for Opaque {}
// SAFETY: as for `Send`.
unsafe impl Sync for Opaque {}

impl Pointer<'_> for Opaque {
    unsafe fn from_raw(raw: &*mut c_void, _: &str) -> Result<Self> {
        Ok(Self(*raw))
    }
}
