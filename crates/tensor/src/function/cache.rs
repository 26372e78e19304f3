//! The plans that an operator keeps for its eager calls.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use remx_ir::{Node, Operation, Primitive};
use remx_runtime::DeviceId;
use rustc_hash::FxHasher;
use smallvec::SmallVec;

use super::Function;
use crate::mode::Mode;
use crate::tensor::Tensor;

/// The most signatures that one operator remembers.
const MAX_ENTRIES: usize = 32;
const MAX_UNHASHED_ENTRIES: usize = 3;
/// Compiling costs as much as a few calls do, so this many calls with one signature go without.
const CALLS_BEFORE_COMPILING: u8 = 2;
/// A plan is kept only if it takes no more memory than this for each of its inputs.
const MAX_BYTES_PER_INPUT: usize = 8 << 10;

/// All that the plan of a call depends on, apart from the operator and its attributes.
pub struct CallSignature<'a, T = Tensor> {
    pub device: DeviceId,
    pub mode: Mode,
    /// Only their types and layouts count.
    pub inputs: &'a [T],
    /// For each output, the input whose array it is written to.
    pub aliases: &'a [Option<usize>],
}

impl<T: Borrow<Tensor>> CallSignature<'_, T> {
    #[inline(always)]
    fn hash(&self) -> u64 {
        let mut hasher = FxHasher::default();
        (self.device, self.mode.training, self.mode.numpy_shapes).hash(&mut hasher);
        for input in self.inputs.iter().map(T::borrow) {
            hasher.write_u8(input.dtype() as u8);
            for (len, stride) in input.layout().axes() {
                hasher.write_usize(len ^ (stride as usize).rotate_left(32));
            }
        }
        for alias in self.aliases {
            alias.hash(&mut hasher);
        }
        hasher.finish()
    }
}

/// A function, and the signature that it was compiled for.
pub struct CallPlan {
    pub function: Function,
    device: DeviceId,
    mode: Mode,
    inputs: usize,
    aliases: Vec<Option<usize>>,
    is_single_kernel: bool,
}

impl CallPlan {
    #[inline(always)]
    fn fits<T: Borrow<Tensor>>(&self, call: &CallSignature<T>) -> bool {
        for (view, input) in self.function.plan.graph.inputs.iter().zip(call.inputs.iter().map(T::borrow)) {
            if view.dtype != input.dtype() || !view.layout.matches(input.layout()) {
                return false;
            }
        }
        self.device == call.device
            && self.mode == call.mode
            && self.inputs == call.inputs.len()
            && self.aliases == call.aliases
    }

    /// A plan for a call, unless a kernel of it can find an error in a value. Such an error has to stay on that kernel's
    /// outputs, as it does when `lower` runs on data.
    pub fn new(function: Function, call: &CallSignature) -> Option<Arc<Self>> {
        let checks_values = |operation: &Operation| {
            matches!(operation, Operation::Host(_) | Operation::Primitive(Primitive::CheckIndices { .. }))
        };
        if function.plan.graph.nodes.iter().any(|node| checks_values(&node.operation)) {
            return None;
        }
        let &CallSignature { device, mode, inputs, aliases } = call;
        let graph = &function.plan.graph;
        let is_single_kernel = match (&graph.nodes[..], &graph.outputs[..]) {
            ([node], [_]) => {
                function.effects.is_empty()
                    && node.outputs[..] == graph.outputs
                    && node.inputs.iter().map(|view| view.value).eq(0..inputs.len())
            }
            _ => false,
        };
        let aliases = aliases.to_vec();
        Some(Arc::new(Self { function, device, mode, inputs: inputs.len(), aliases, is_single_kernel }))
    }

    /// The only node, if it reads the call's inputs in their order, and gives the whole of its only result.
    #[inline]
    pub fn single_kernel(&self) -> Option<&Node> {
        self.is_single_kernel.then(|| &self.function.plan.graph.nodes[0])
    }
}

enum Entry {
    /// The signature has been met this often.
    Seen(u8),
    Compiled(Arc<CallPlan>),
    /// The call cannot be traced, or its plan is too large to keep.
    Unplanned,
}

/// Entries by the hashes of their signatures. The oldest makes way for a new one.
#[derive(Default)]
pub struct PlanCache {
    /// The lock is only ever tried: its holder may be a thread that a fork left behind.
    entries: Mutex<SmallVec<[(u64, Entry); 1]>>,
    has_single_kernels: AtomicBool,
}

impl PlanCache {
    /// Whether any of its plans has had a [`CallPlan::single_kernel`].
    #[inline]
    pub fn has_single_kernels(&self) -> bool {
        self.has_single_kernels.load(Relaxed)
    }

    /// The plan for a call, if it has been compiled. Other threads do without the cache while it is held.
    #[inline(always)]
    pub fn borrow(&self, call: &CallSignature<&Tensor>) -> Option<MappedMutexGuard<'_, Arc<CallPlan>>> {
        let found = MutexGuard::try_map(self.entries.try_lock()?, |entries| {
            // Comparing with a few signatures takes less than hashing this one.
            let hash = (entries.len() > MAX_UNHASHED_ENTRIES).then(|| call.hash());
            entries.iter_mut().find_map(|(own, entry)| match entry {
                Entry::Compiled(plan) if hash.is_none_or(|hash| hash == *own) && plan.fits(call) => Some(plan),
                _ => None,
            })
        });
        found.ok()
    }

    /// The plan for a call. It is compiled once the signature has repeated, or at once if it `is_urgent`.
    #[inline]
    pub fn plan_for(
        &self,
        call: &CallSignature,
        is_urgent: bool,
        compile: impl FnOnce() -> Option<Arc<CallPlan>>,
    ) -> Option<Arc<CallPlan>> {
        let hash = call.hash();
        if let Some(mut entries) = self.entries.try_lock() {
            match entry(&mut entries, hash) {
                Entry::Compiled(plan) if plan.fits(call) => return Some(plan.clone()),
                Entry::Unplanned => return None,
                Entry::Seen(calls) if *calls < CALLS_BEFORE_COMPILING && !is_urgent => {
                    *calls += 1;
                    return None;
                }
                _ => {}
            }
        } else if !is_urgent {
            return None;
        }
        let plan = compile();
        self.remember(hash, plan.as_ref());
        plan
    }

    #[cold]
    fn remember(&self, hash: u64, plan: Option<&Arc<CallPlan>>) {
        let Some(mut entries) = self.entries.try_lock() else { return };
        if plan.is_some_and(|plan| plan.is_single_kernel) {
            self.has_single_kernels.store(true, Relaxed);
        }
        *entry(&mut entries, hash) = match plan {
            Some(plan) if plan.function.bytes() <= MAX_BYTES_PER_INPUT * plan.inputs => Entry::Compiled(plan.clone()),
            _ => Entry::Unplanned,
        };
    }
}

#[inline]
fn entry(entries: &mut SmallVec<[(u64, Entry); 1]>, hash: u64) -> &mut Entry {
    let position = entries.iter().position(|entry| entry.0 == hash).unwrap_or_else(|| {
        if entries.len() == MAX_ENTRIES {
            entries.remove(0);
        }
        entries.push((hash, Entry::Seen(0)));
        entries.len() - 1
    });
    &mut entries[position].1
}
