//! Views. A trace reads buffers through strides, which ONNX lacks, so each view is turned back into slices,
//! transpositions and reshapes.

use remx_tensor::Result;

use super::builder::{Builder, Value, varies};
use super::size::{Size, Strided};

/// What a view takes from one axis of a buffer.
#[derive(Clone, Copy)]
pub struct Cut {
    pub start: Size,
    pub len: Size,
    pub step: i64,
    /// The axis of the view that runs along it.
    pub axis: Option<usize>,
}

/// The cut of each axis of a dense `grid`, if each axis of the view runs along a different one of them.
pub fn cuts(view: &Strided, grid: &Strided) -> Option<Vec<Cut>> {
    let first = |(len, pitch)| Cut { start: view.offset / pitch % len, len: Size::ONE, step: 1, axis: None };
    let mut cuts: Vec<_> = grid.axes().map(first).collect();
    for axis in view.order() {
        let len = view.shape[axis];
        let stride = view.strides[axis];
        let (along, step) = grid.order().into_iter().find_map(|along| {
            let cut = cuts[along];
            let pitch = grid.strides[along];
            if cut.axis.is_some() || !pitch.divides(stride) {
                return None;
            }
            let step = (stride / pitch).fixed()?;
            (cut.start + (len - Size::ONE) * step.into()).is_below(grid.shape[along]).then_some((along, step))
        })?;
        cuts[along] = Cut { len, step, axis: Some(axis), ..cuts[along] };
    }
    Some(cuts)
}

/// Another way to divide a buffer into axes, which follows the strides of a view as far as they divide each other.
fn regrid(view: &Strided, stored: &Strided) -> Strided {
    let mut outer = Size::product(&stored.shape);
    let mut shape = Vec::new();
    for stride in view.order().into_iter().map(|axis| view.strides[axis].abs()).chain([Size::ONE]) {
        let mut pitches = [stride].into_iter().chain(stored.order().into_iter().map(|axis| stored.strides[axis]));
        let pitch = pitches.find(|pitch| pitch.divides(stride) && pitch.divides(outer)).unwrap_or(Size::ONE);
        if pitch != outer {
            shape.push(outer / pitch);
        }
        outer = pitch;
    }
    Strided::row_major(&shape)
}

impl Builder {
    /// A view, which repeats nothing, of a value that is `stored` in some dense layout.
    pub fn view(&mut self, value: &Value, stored: &Strided, view: &Strided) -> Result<Value> {
        if let Some(cuts) = cuts(view, stored) {
            return self.take(value, &cuts, &view.shape);
        }
        let grid = regrid(view, stored);
        if let Some(cuts) = cuts(view, &grid) {
            let value = self.as_stored(value, stored, &grid.shape)?;
            return self.take(&value, &cuts, &view.shape);
        }
        let flat = self.flat(value, stored)?;
        let positions = self.positions(view)?;
        Ok(self.node("Gather", &[&flat, &positions], vec![]).shaped(&view.shape))
    }

    /// The elements in the order of their buffer.
    pub fn flat(&mut self, value: &Value, stored: &Strided) -> Result<Value> {
        self.as_stored(value, stored, &[Size::product(&value.shape)])
    }

    /// Where in its buffer each element of a view lies.
    pub fn positions(&mut self, view: &Strided) -> Result<Value> {
        let mut positions = self.size(view.offset)?;
        for axis in view.order() {
            let range = self.range(view.shape[axis])?;
            let stride = self.size(view.strides[axis])?;
            let mut shape = vec![Size::ONE; view.shape.len()];
            shape[axis] = view.shape[axis];
            let along = self.pointwise("Mul", &[&range, &stride]);
            let along = self.reshape(&along, &shape)?;
            positions = self.pointwise("Add", &[&positions, &along]);
        }
        self.reshape(&positions, &view.shape)
    }

    fn as_stored(&mut self, value: &Value, stored: &Strided, shape: &[Size]) -> Result<Value> {
        let value = self.reorder(value, &stored.order());
        self.reshape(&value, shape)
    }

    /// Puts the axes that are longer than one in an order. The others stay where they are.
    fn reorder(&mut self, value: &Value, long: &[usize]) -> Value {
        if long.is_sorted() {
            return value.clone();
        }
        let mut order: Vec<_> = (0..value.shape.len()).collect();
        for (slot, &axis) in order.iter_mut().filter(|axis| long.contains(axis)).zip(long) {
            *slot = axis;
        }
        self.transpose(value, &order)
    }

    fn take(&mut self, value: &Value, cuts: &[Cut], shape: &[Size]) -> Result<Value> {
        let part = self.slice(value, cuts)?;
        let mut long: Vec<_> = (0..cuts.len()).filter(|&along| cuts[along].axis.is_some()).collect();
        long.sort_by_key(|&along| cuts[along].axis);
        let part = self.reorder(&part, &long);
        self.reshape(&part, shape)
    }

    fn slice(&mut self, value: &Value, cuts: &[Cut]) -> Result<Value> {
        // ONNX moves a start that lies before an axis onto it, and so would walk back from there when nothing is left.
        for (axis, (cut, &whole)) in cuts.iter().zip(&value.shape).enumerate() {
            let from_end = if whole.fixed().is_none() { (cut.start - whole).fixed() } else { None };
            if cut.step < 0 && from_end.is_some_and(|from_end| from_end < -1) {
                let all = |&len| Cut { start: Size::ZERO, len, step: 1, axis: None };
                let mut head: Vec<_> = value.shape.iter().map(all).collect();
                head[axis].len = cut.start + Size::ONE;
                let head = self.slice(value, &head)?;
                return self.slice(&head, cuts);
            }
        }
        let mut starts = vec![];
        let mut ends = vec![];
        let mut axes = vec![];
        let mut steps = vec![];
        for ((&Cut { start, len, step, .. }, &whole), axis) in cuts.iter().zip(&value.shape).zip(0..) {
            if (len, step) == (whole, 1) {
                continue;
            }
            // The second element from either end may be all of a strided slice, which also fits an axis of length one.
            if len == Size::ONE && whole.fixed().is_none() && (start == Size::ONE || whole - start == 2.into()) {
                let [first, last, step] = if start == Size::ONE { [1, i64::MIN, -2] } else { [-2, i64::MAX, 2] };
                starts.push(first.into());
                ends.push(last.into());
                axes.push(axis);
                steps.push(step);
                continue;
            }
            let end = start + len * step.into();
            // ONNX clips the bounds of a slice to the axis, as Python does.
            let clipped_start =
                if step > 0 && start.fixed().is_none() { (whole - start).limit_on(whole) } else { None };
            let clipped_end =
                if step == 1 || step > 0 && start.fixed().is_some() { end.min(whole).limit_on(whole) } else { None };
            starts.push(match clipped_start {
                Some(back) => (-back).into(),
                None => self.position(start, whole)?,
            });
            if step > 0 && (end - whole).always(|beyond| beyond >= 0) {
                ends.push(i64::MAX.into());
            } else if step <= 0 && end.always(|end| end < 0) {
                ends.push(i64::MIN.into());
            } else if let Some(limit) = clipped_end {
                ends.push(limit.into());
            } else {
                ends.push(self.position(end, whole)?);
            }
            axes.push(axis);
            steps.push(step);
        }
        if axes.is_empty() {
            return Ok(value.clone());
        }
        let starts = self.sizes(&starts)?;
        let ends = self.sizes(&ends)?;
        let axes = self.integers(&axes)?;
        let steps = self.integers(&steps)?;
        let shape: Vec<_> = cuts.iter().map(|cut| cut.len).collect();
        let part = self.node("Slice", &[value, &starts, &ends, &axes, &steps], vec![]).shaped(&shape);
        self.learn(&part);
        Ok(part)
    }

    /// A position along an axis, counted from whichever end gives it the simpler formula.
    fn position(&mut self, at: Size, len: Size) -> Result<Size> {
        let mut ways = Vec::new();
        if at.always(|at| at >= 0) {
            ways.push(at);
        }
        let from_end = at - len;
        if from_end.always(|back| back < 0) {
            ways.push(from_end);
        }
        if let Some(&fixed) = ways.iter().find(|way| way.fixed().is_some()) {
            return Ok(fixed);
        }
        ways.into_iter().find(|&way| self.formula(way).is_some()).ok_or_else(|| varies("a slice"))
    }
}
