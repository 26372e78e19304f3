//! The steps that rank boxes and suppress them.
//!
//! ONNX's `NonMaxSuppression` lists as many boxes as remain, class by class, while MXNet's operators give a fixed
//! number of rows from the best down. So the boxes are ranked first, and ONNX only says which of them remain.

use remx_tensor::{DType, Result, Tensor, bail, ensure};

use super::builder::{Builder, Value};
use super::model::Attr;
use super::size::Size;

impl Builder {
    /// The positions of the `most` best scores of each example. Those that are not valid come last.
    fn rank(&mut self, scores: &Value, is_valid: &Value, most: f64) -> Result<Value> {
        let mut count = self.len_of(scores, 1);
        if most < f64::from(i32::MAX) {
            count = self.evaluate([&count], |[count]| count.min(most))?;
        }
        let keys = self.evaluate([scores, is_valid], |[score, is_valid]| is_valid.select(score, f64::NEG_INFINITY))?;
        Ok(self.top(&keys, &count))
    }

    /// All the positions of each example: those with a flag, and then the others.
    fn flagged_first(&mut self, flags: &Value) -> Value {
        let count = self.len_of(flags, 1);
        self.top(flags, &count)
    }

    /// Gives 1 for each of some ranked boxes that remains, and otherwise 0. The corners have two columns each.
    fn suppress(
        &mut self,
        [low, high]: [&Value; 2],
        classes: Option<&Value>,
        is_valid: &Value,
        max_overlap: f64,
    ) -> Result<Value> {
        // ONNX would turn an inverted box round, which in MXNet overlaps nothing.
        let high = self.pointwise("Max", &[low, high]);
        let mut boxes = self.concat(&[low, &high], 2);
        if max_overlap < 0.0 {
            // Even boxes that lie apart overlap by more than that, so all may as well be the same.
            let unit = self.constant(Tensor::vector(&[0_f32, 0.0, 1.0, 1.0])?)?;
            let lens = self.shape_of(&boxes);
            boxes = self.node("Expand", &[&unit, &lens], vec![]);
        }

        // Scores that follow the ranks leave no tie for the runtime to break.
        let count = self.len_of(is_valid, 1);
        let places = self.count_to(&count)?;
        let scores =
            self.evaluate([is_valid, &count, &places], |[is_valid, count, place]| is_valid * (count - place))?;
        let mut scores = self.unsqueeze(&scores, &[1])?;
        if let Some(classes) = classes {
            let classes = self.evaluate([classes, is_valid], |[class, is_valid]| is_valid.select(class, 0.0))?;
            let classes = self.cast(&classes, DType::I64);
            let present = self.node("Unique", &[&classes], vec![]);
            let present = self.unsqueeze(&present, &[1])?;
            let classes = self.unsqueeze(&classes, &[1])?;
            let is_member = self.pointwise("Equal", &[&classes, &present]).typed(DType::Bool);
            scores = self.evaluate([&scores, &is_member], |[score, is_member]| is_member.select(score, 0.0))?;
        }

        let max_overlap = self.scalar(DType::F32, max_overlap.clamp(0.0, 1.0))?;
        let min_score = self.scalar(DType::F32, 0.5)?;
        let selected = self.node("NonMaxSuppression", &[&boxes, &scores, &count, &max_overlap, &min_score], vec![]);
        let example_and_box = self.integers(&[0, 2])?;
        let selected = self.gather(&selected, &example_and_box, 1);
        let [all, kept] = [self.shape_of(is_valid), self.len_of(&selected, 0)];
        let zeros = self.filled(DType::F32, 0.0, &all)?;
        let ones = self.filled(DType::F32, 1.0, &kept)?;
        Ok(self.node("ScatterND", &[&zeros, &selected, &ones], vec![]))
    }

    /// The two halves of the four columns of a box.
    pub fn halves(&mut self, rows: &Value, start: i64) -> Result<[Value; 2]> {
        Ok([self.columns(rows, start..start + 2)?, self.columns(rows, start + 2..start + 4)?])
    }

    /// The numbers of the rows that remain, and then -1.
    pub fn box_nms(&mut self, rows: &Value, settings: &[f64]) -> Result<Value> {
        let &[start, score, class, min_score, background, most, max_overlap, by_class, has_centres] = settings else {
            bail!("suppression has {} settings", settings.len());
        };
        let scores = self.column(rows, score as i64)?;
        let classes = (class >= 0.0).then(|| self.column(rows, class as i64)).transpose()?;
        let is_valid = match &classes {
            Some(classes) => self.evaluate([&scores, classes], |[x, class]| x.gt(min_score) * class.ne(background))?,
            None => self.evaluate([&scores], |[x]| x.gt(min_score).select(1.0, 0.0))?,
        };
        let order = self.rank(&scores, &is_valid, most)?;
        let best = self.take_rows(rows, &order)?;
        let is_valid = self.take_rows(&is_valid, &order)?;
        let classes = (class >= 0.0 && by_class != 0.0).then(|| self.column(&best, class as i64)).transpose()?;
        let mut corners = self.halves(&best, start as i64)?;
        if has_centres != 0.0 {
            let low = self.evaluate(corners.each_ref(), |[centre, size]| centre - size / 2.0)?;
            let high = self.evaluate(corners.each_ref(), |[centre, size]| centre + size / 2.0)?;
            corners = [low, high];
        }
        let is_kept = self.suppress(corners.each_ref(), classes.as_ref(), &is_valid, max_overlap)?;
        let chosen = self.evaluate([&order, &is_kept], |[row, is_kept]| is_kept.select(row, -1_i64))?;
        let front = self.flagged_first(&is_kept);
        let chosen = self.take_rows(&chosen, &front)?;
        let count = self.len_of(rows, 1);
        let chosen = self.pad_columns(&chosen, &count, -1.0)?;
        self.unsqueeze(&chosen, &[2])
    }

    /// The best class of each anchor, numbered without the background, and its score.
    fn best_classes(&mut self, scores: &Value, background: f64) -> Result<[Value; 2]> {
        let count = self.len_of(scores, 1);
        let numbers = self.count_to(&count)?;
        let numbers = self.unsqueeze(&numbers, &[1])?;
        let scores = self.evaluate([scores, &numbers], |[score, class]| class.eq(background).select(-1.0, score))?;
        let classes = self.node("ArgMax", &[&scores], vec![("axis", Attr::Int(1))]).typed(DType::I64);
        let mut classes = self.cast(&classes, DType::F32);
        if background >= 0.0 {
            classes = self.evaluate([&classes], |[class]| class - class.gt(background))?;
        }
        let best = self.with_list("ReduceMax", &scores, &[1])?;
        Ok([self.with_list("Squeeze", &classes, &[1])?, self.with_list("Squeeze", &best, &[1])?])
    }

    /// The rows of `MultiBoxDetection`.
    pub fn rank_detections(&mut self, scores: &Value, boxes: &Value, settings: &[f64]) -> Result<Value> {
        let &[background, min_score, most, max_overlap, by_class] = settings else {
            bail!("detection has {} settings", settings.len());
        };
        let [classes, scores] = self.best_classes(scores, background)?;
        let is_valid = self.evaluate([&scores], |[score]| score.gt(-1.0) * score.ge(min_score))?;
        let mut order = self.flagged_first(&is_valid);
        let mut labels = self.take_rows(&classes, &order)?;
        if most > 0.0 {
            let best = self.rank(&scores, &is_valid, most)?;
            let best_boxes = self.take_rows(boxes, &best)?;
            let best_classes = self.take_rows(&classes, &best)?;
            let takes_part = self.take_rows(&is_valid, &best)?;
            let corners = self.halves(&best_boxes, 0)?;
            let rivals = (by_class != 0.0).then_some(&best_classes);
            let is_kept = self.suppress(corners.each_ref(), rivals, &takes_part, max_overlap)?;
            let kept = self.evaluate([&best_classes, &is_kept], |[class, is_kept]| is_kept.select(class, -1.0))?;

            // The rows after the ranked ones stay as they were, but lose their classes.
            let [start, end] = [self.len_of(&best, 1), self.len_of(&order, 1)];
            let axis = self.integers(&[1])?;
            let rest = self.node("Slice", &[&order, &start, &end, &axis], vec![]);
            order = self.concat(&[&best, &rest], 1);
            labels = self.pad_columns(&kept, &end, -1.0)?;
        }
        let [scores, is_valid, boxes] = [&scores, &is_valid, boxes].map(|value| self.take_rows(value, &order));
        let [labels, scores, is_valid] = [labels, scores?, is_valid?].map(|value| self.unsqueeze(&value, &[2]));
        let rows = self.concat(&[&labels?, &scores?, &boxes?], 2);
        self.evaluate([&rows, &is_valid?], |[x, is_valid]| is_valid.select(x, -1.0))
    }

    /// The column and the row of each feature, with the shape (height, width, 1, 2).
    fn feature_grid(&mut self, features: &Value) -> Result<Value> {
        let [rows, columns] = [1, 2].map(|axis| self.len_of(features, axis));
        let [rows, columns] = [rows, columns].map(|len| self.count_to(&len));
        let rows = self.unsqueeze(&rows?, &[1, 2, 3])?;
        let columns = self.unsqueeze(&columns?, &[1, 2])?;
        let is_row = self.constant(Tensor::vector(&[0_f32, 1.0])?)?;
        self.evaluate([&is_row, &rows, &columns], |[is_row, row, column]| is_row * row + (1.0 - is_row) * column)
    }

    /// A row of four corners and a score for each anchor, once it has been moved. Pairs of x and y are computed as one.
    fn candidates(&mut self, [scores, offsets, images]: &[Value; 3], settings: &[f64]) -> Result<Value> {
        let &[stride, min_size, _, _, adds_offsets, ref anchors @ ..] = settings else {
            bail!("the proposals have {} settings", settings.len());
        };
        let anchors = self.constant(Tensor::from_slice(anchors, &[anchors.len() / 2, 2])?.cast(DType::F32)?)?;
        let grid = self.feature_grid(scores)?;
        let images = self.unsqueeze(images, &[1, 2, 3])?;
        let width_and_height = self.integers(&[1, 0])?;
        let size = self.gather(&images, &width_and_height, -1);
        let scale = self.columns(&images, 2..3)?;
        let offsets = self.reshape_by(offsets, &[0, 0, 0, -1, 4])?;
        let [shift, growth] = self.halves(&offsets, 0)?;

        let [low, high] = [-1.0, 1.0].map(|side| {
            self.evaluate([&grid, &anchors, &shift, &growth, &size], |[at, len, shift, growth, size]| {
                let centre = (at + 0.5) * stride - 0.5;
                let end = if adds_offsets == 0.0 {
                    centre + shift * len + (growth.exp() * len - 1.0) * (side / 2.0)
                } else {
                    centre + (len - 1.0) * (side / 2.0) + if side < 0.0 { shift } else { growth }
                };
                end.min(size - 1.0).max(0.0)
            })
        });
        let [low, high] = [low?, high?];
        let is_small = self.evaluate([&low, &high, &scale], |[low, high, scale]| {
            (high - low + 1.0).lt(scale * min_size).select(1.0, 0.0)
        })?;
        let is_padding = self.evaluate([&grid, &size], |[at, size]| at.ge((size / stride).floor()).select(1.0, 0.0))?;
        let is_small = self.with_list("ReduceMax", &is_small, &[-1])?;
        let is_padding = self.with_list("ReduceMax", &is_padding, &[-1])?;

        let margin = self.evaluate([&is_small, &scale], |[is_small, scale]| is_small * scale * (min_size / 2.0))?;
        let low = self.pointwise("Sub", &[&low, &margin]);
        let high = self.pointwise("Add", &[&high, &margin]);
        let scores = self.unsqueeze(scores, &[4])?;
        let scores = self.evaluate([&scores, &is_small, &is_padding], |[score, a, b]| (a + b).select(-1.0, score))?;
        let rows = self.concat(&[&low, &high, &scores], 4);
        self.reshape_by(&rows, &[0, -1, 5])
    }

    /// The `count` rows of `Proposal` for each image.
    pub fn propose_regions(&mut self, operands: &[Value; 3], settings: &[f64], count: Size) -> Result<Value> {
        ensure!(settings.len() > 5, "there must be at least one anchor");
        let [most, max_overlap] = [settings[2], settings[3]];
        let rows = self.candidates(operands, settings)?;
        let scores = self.column(&rows, 4)?;
        let all = self.scalar(DType::F32, 1.0)?;
        let order = self.rank(&scores, &all, most)?;
        let best = self.take_rows(&rows, &order)?;
        let [low, last] = self.halves(&best, 0)?;
        let high = self.evaluate([&last], |[last]| last + 1.0)?;
        let lens = self.shape_of(&order);
        let all = self.filled(DType::F32, 1.0, &lens)?;
        let is_kept = self.suppress([&low, &high], None, &all, max_overlap)?;

        // If too few remain, they repeat.
        let total = self.with_list("ReduceSum", &is_kept, &[1])?;
        let total = self.cast(&total, DType::I64);
        let places = self.range(count)?;
        let places = self.pointwise("Mod", &[&places, &total]);
        let front = self.flagged_first(&is_kept);
        let chosen = self.take_rows(&front, &places)?;
        self.take_rows(&best, &chosen)
    }
}
