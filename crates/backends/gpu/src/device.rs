//! A GPU as a [`Device`]: which nodes it takes, and what becomes of those that its kernels decline.

use std::slice;
use std::sync::Arc;

use remx_ir::primitive::Accumulator;
use remx_ir::{DType, Layout, Node, Operation, Plan, Primitive, Program, Result, Support};
use remx_runtime::{Buffer, Device, DeviceId, Executable, Operand, Output, Timer, Usage, dispatch};
use smallvec::SmallVec;

use crate::context::Context;
use crate::executable::Batched;
use crate::kernels;
use crate::library::Library;
use crate::outcome::{Outcome, Stop};

pub struct Gpu {
    context: &'static Context,
    library: Option<&'static dyn Library>,
}

impl Gpu {
    pub fn new(context: &'static Context, library: Option<&'static dyn Library>) -> Self {
        Self { context, library }
    }

    pub fn context(&self) -> &'static Context {
        self.context
    }

    /// Queues an operation through a library, or else as our own kernels.
    fn queue(&self, operation: &Operation, inputs: &[Operand], outputs: &[Output]) -> Outcome {
        let results: SmallVec<[Operand; 4]> = outputs
            .iter()
            .map(|out| Operand { dtype: out.dtype, layout: out.layout, buffer: out.buffer, start: 0 })
            .collect();
        // An input that is written over lies in its output's buffer.
        let mut inputs = SmallVec::<[Operand; 8]>::from_slice(inputs);
        for (output, result) in outputs.iter().zip(&results) {
            if let Some(held) = output.holds {
                inputs[held] = *result;
            }
        }
        match self.library.map(|library| library.launch(self.context, operation, &inputs, &results)) {
            None | Some(Err(Stop::Unsupported)) => kernels::run(self.context, operation, &inputs, &results),
            Some(outcome) => outcome,
        }
    }

    /// Runs a GEMM or a convolution that was declined as a whole in steps: the factors that the card cannot store are
    /// widened, the sums are made, and the epilogue is a `Map`. Each step goes to the host only if it must, and the
    /// host is never given an epilogue, of which it accepts fewer. Gives `false` if there is just the one step.
    fn launch_unfused(&'static self, primitive: &Primitive, inputs: &[Operand], out: &mut Output) -> Result<bool> {
        let mut bare = primitive.clone();
        let Accumulator { dtype, epilogue } = match (bare.accumulator_mut(), primitive) {
            (Some(sums), _) => std::mem::replace(sums, Accumulator::plain(sums.dtype)),
            (None, &Primitive::ConvFilterGradient(_, dtype)) => Accumulator::plain(dtype),
            (None, _) => return Ok(false),
        };
        let must_widen = inputs[0].dtype != dtype && !self.context.stores(inputs[0].dtype);
        if epilogue.is_identity() && out.dtype == dtype && !must_widen {
            return Ok(false);
        }

        let mut factors = [inputs[0], inputs[1]];
        let copies;
        if must_widen {
            copies = [self.widened(&inputs[0], dtype)?, self.widened(&inputs[1], dtype)?];
            factors = [0, 1].map(|side| Operand { dtype, buffer: &copies[side], ..inputs[side] });
        }
        let sums = dispatch::compute_one(self, &bare.into(), &factors, dtype, out.layout)?;
        let mut operands = vec![Operand { dtype, layout: out.layout, buffer: &sums, start: 0 }];
        operands.extend_from_slice(&inputs[2..]);
        dispatch::run(self, &Primitive::Map(epilogue, dtype).into(), &operands, slice::from_mut(out))?;
        Ok(true)
    }

    /// The whole of an operand's buffer in a wider type, so that its layout still holds.
    fn widened(&'static self, operand: &Operand, wide: DType) -> Result<Buffer> {
        let layout = Layout::row_major(&[operand.buffer.bytes() / operand.dtype.size()])?;
        let whole = Operand { layout: &layout, start: 0, ..*operand };
        dispatch::compute_one(self, &Primitive::Map(Program::identity(), wide).into(), &[whole], wide, &layout)
    }
}

/// Whether this is a GEMM, a convolution or a pooling of 8-bit integers, for which only the host has exact kernels.
fn is_left_to_host(operation: &Operation, first_input: DType) -> bool {
    use Primitive::{Conv, Gemm, Pool};
    !first_input.is_float() && matches!(operation, Operation::Primitive(Gemm(_) | Conv(..) | Pool(..)))
}

// SAFETY: each kernel writes the whole of its outputs, and is tested against a reference for all their elements. A
// download that succeeds copies as many bytes as its slice has.
unsafe impl Device for Gpu {
    fn id(&self) -> DeviceId {
        DeviceId::Gpu(self.context.id)
    }

    fn name(&self) -> &str {
        &self.context.name
    }

    fn supports(&self, node: &Node) -> Support {
        if node.inputs.first().is_some_and(|first| is_left_to_host(&node.operation, first.dtype)) {
            return Support::Host;
        }
        let by_library = self.library.and_then(|library| library.supports(self.context, node));
        by_library.unwrap_or_else(|| kernels::supports(self.context, node))
    }

    fn compile(&'static self, plan: Arc<Plan>) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Batched::new(self, self.context, plan)))
    }

    fn launch(&'static self, operation: &Operation, inputs: &[Operand], outputs: &mut [Output]) -> Result<bool> {
        if inputs.first().is_some_and(|first| is_left_to_host(operation, first.dtype)) {
            return Ok(false);
        }
        for output in outputs.iter_mut() {
            output.buffer.forget_derived();
        }
        match (self.queue(operation, inputs, outputs), operation) {
            (Ok(()), _) => Ok(true),
            (Err(Stop::Failed(error)), _) => Err(error),
            (Err(_), Operation::Primitive(primitive)) => self.launch_unfused(primitive, inputs, &mut outputs[0]),
            (Err(_), _) => Ok(false),
        }
    }

    unsafe fn allocate(&'static self, bytes: usize) -> Result<Buffer> {
        self.context.allocate(bytes)
    }

    fn upload(&'static self, bytes: &[u8]) -> Result<Buffer> {
        self.context.upload(bytes)
    }

    fn download(&self, from: &Buffer, to: &mut [u8]) -> Result {
        self.context.download(from, to)
    }

    fn copy_from_peer(&'static self, from: &Buffer) -> Result<Option<Buffer>> {
        let DeviceId::Gpu(peer) = from.device() else { return Ok(None) };
        self.context.copy_from_peer(crate::context(peer)?, from)
    }

    fn synchronize(&self, buffer: Option<&Buffer>) -> Result {
        self.context.wait_all()?;
        match buffer {
            Some(buffer) => self.context.verify(buffer),
            None => self.context.verify_all(),
        }
    }

    fn empty_cache(&self) -> Result {
        self.context.empty_cache()
    }

    fn usage(&self) -> Option<Usage> {
        Some(self.context.usage())
    }

    fn kernel_sources(&self) -> Vec<String> {
        self.context.kernel_sources()
    }

    fn start_timer(&'static self, name: &str) -> Result<Option<Box<dyn Timer>>> {
        self.context.start_timer(name)
    }
}
