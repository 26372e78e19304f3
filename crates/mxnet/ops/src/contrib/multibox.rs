//! The anchors, the training targets and the detections of SSD (Liu et al., 2016). None has a gradient.

use super::boxes::pair_off;
use super::geometry::{Format, Rect, Suppressor, decode, encode, limit, ranked, single};
use crate::host::for_each_example;
use crate::nn::window::pair;
use crate::prelude::*;

/// Makes anchors around each pixel of images, as corners from 0 to 1 of shape (1, pixels × anchors, 4).
///
/// A pixel has an anchor of each size at the first ratio, and then one of each other ratio at the first size.
#[derive(Attrs)]
#[op("_contrib_MultiBoxPrior", alias = "_npx_multibox_prior", inputs(data))]
struct MultiBoxPrior {
    /// The sizes, as shares of the height. By default, 1.
    sizes: Option<List<f64>>,
    /// The ratios of width to height. By default, 1.
    ratios: Option<List<f64>>,
    /// Keep the corners inside the image.
    #[attr(default = false)]
    clip: bool,
    /// The distance between centres along y and x. By default, or unless positive, one pixel.
    steps: Option<List<f64>>,
    /// Where the centre lies within a step, along y and x. By default, at 0.5.
    offsets: Option<List<f64>>,
}

impl Operator for MultiBoxPrior {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let [_, _, height, width] = args[0].dims("data")?;
        let sizes = self.sizes.as_deref().unwrap_or(&[1.0]);
        let ratios = self.ratios.as_deref().unwrap_or(&[1.0]);
        ensure!(!sizes.is_empty() && !ratios.is_empty(), "there must be at least one size and one ratio");
        let offsets = pair("offsets", self.offsets.as_deref().unwrap_or(&[0.5; 2]))?;
        let steps = Some(pair("steps", self.steps.as_deref().unwrap_or(&[-1.0; 2]))?);
        let steps = steps.filter(|[y, x]| *y > 0.0 && *x > 0.0).unwrap_or([height, width].map(|len| 1.0 / len as f64));

        let forms =
            sizes.iter().map(|size| (size, &ratios[0])).chain(ratios[1..].iter().map(|ratio| (&sizes[0], ratio)));
        let reaches = forms.flat_map(|(size, ratio)| {
            let across = size * ratio.sqrt() / 2.0;
            let down = size / ratio.sqrt() / 2.0;
            [-across, -down, across, down]
        });
        let reaches = Tensor::vector(&reaches.collect::<Vec<_>>())?;
        let is_y = Tensor::iota(reaches.size())?.map(|number| number.modulo(2_i64))?;
        // Each coordinate follows from a row alone, or from a column.
        let along = |axis: usize, len: usize| {
            map_to(DType::F64, [&reaches, &Tensor::iota(len)?.along(axis, 3)?], |[reach, pixel]| {
                let reach = if axis == 0 { reach } else { reach * height as f64 / width as f64 };
                let corner = (pixel + offsets[axis]) * steps[axis] + reach;
                if self.clip { corner.clamp(0.0, 1.0) } else { corner }
            })?
            .cast(args[0].dtype())
        };
        let inputs = [&along(0, height)?, &along(1, width)?, &is_y.cast(args[0].dtype())?];
        let corners = map(inputs, |[y, x, is_y]| is_y.select(y, x))?;
        Ok(corners.reshape(&[1, corners.size() / 4, 4])?.into())
    }
}

fn variances(given: Option<&[f64]>) -> Result<[f64; 4]> {
    let given = given.unwrap_or(&[0.1, 0.1, 0.2, 0.2]);
    given.try_into().map_err(|_| invalid!("variances is {}, but needs four entries", Tuple(given)))
}

/// Matches anchors with labelled boxes, and gives the offsets to learn, a mask of those that count, and the classes.
///
/// Each row of a label holds a class and four corners, and the rows end at a class of -1. `cls_pred` has the shape
/// (batch, classes, anchors). Among the classes of the result, 0 is the background and the others move up by one.
#[derive(Attrs, Clone, Debug)]
#[op(
    "_contrib_MultiBoxTarget",
    alias = "_npx_multibox_target",
    inputs(anchor, label, cls_pred),
    outputs = 3,
    output_names = ["loc_target", "loc_mask", "cls_target"]
)]
struct MultiBoxTarget {
    /// Each box takes its best anchor. Any other anchor is matched if it overlaps a box by more than this.
    #[attr(default = 0.5)]
    overlap_threshold: f64,
    /// The class of anchors that take no part.
    #[attr(default = -1.0)]
    ignore_label: f64,
    /// If positive, only this many anchors for each matched one are background: those that look least like it.
    #[attr(default = -1.0)]
    negative_mining_ratio: f64,
    /// Such anchors overlap every box by less than this.
    #[attr(default = 0.5)]
    negative_mining_thresh: f64,
    /// There are at least this many such anchors.
    #[attr(default = 0)]
    minimum_negative_samples: usize,
    /// The divisors of the four offsets. By default, (0.1, 0.1, 0.2, 0.2).
    variances: Option<List<f64>>,
}

impl MultiBoxTarget {
    fn settings(&self) -> [f64; 5] {
        [
            if self.overlap_threshold > 0.0 { self.overlap_threshold } else { f64::INFINITY },
            self.ignore_label,
            self.negative_mining_ratio,
            self.negative_mining_thresh,
            self.minimum_negative_samples as f64,
        ]
    }

    /// Writes the label that each anchor is matched with, or -1, and its class.
    fn assign(
        &self,
        anchors: &[f64],
        labels: &[&[f64]],
        background: &[f64],
        matches: &mut [f64],
        classes: &mut [f64],
    ) -> Result {
        matches.fill(-1.0);
        classes.fill(self.ignore_label);
        if labels.is_empty() {
            return Ok(());
        }
        let boxes: Vec<_> = labels.iter().map(|label| Rect::new(&label[1..], Format::Corner)).collect();
        let anchors = anchors.chunks(4).map(|anchor| Rect::new(anchor, Format::Corner));
        let overlaps =
            fallible::collect(anchors.flat_map(|anchor| boxes.iter().map(move |each| anchor.overlap(each))))?;
        pair_off(|cell| overlaps[cell].into(), 1e-6, usize::MAX, matches, &mut vec![-1.0; boxes.len()])?;

        let mut positives = 0.0;
        let mut negatives = Vec::new();
        let mines = self.negative_mining_ratio > 0.0;
        for (anchor, overlaps) in overlaps.chunks(boxes.len()).enumerate() {
            let best = (1..boxes.len()).fold(0, |best, at| if overlaps[at] > overlaps[best] { at } else { best });
            if matches[anchor] < 0.0 && self.overlap_threshold > 0.0 && overlaps[best] > single(self.overlap_threshold)
            {
                matches[anchor] = best as f64;
            }
            if matches[anchor] >= 0.0 {
                classes[anchor] = labels[matches[anchor] as usize][0] + 1.0;
                positives += 1.0;
            } else if !mines || overlaps[best] < single(self.negative_mining_thresh) {
                fallible::push(&mut negatives, anchor)?;
            }
        }
        if mines {
            let most = ((positives * single(self.negative_mining_ratio)) as usize).max(self.minimum_negative_samples);
            negatives = ranked(negatives.into_iter(), most, |anchor| -background[anchor])?;
        }
        negatives.into_iter().for_each(|anchor| classes[anchor] = 0.0);
        Ok(())
    }
}

impl Operator for MultiBoxTarget {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let [batch, rows, columns] = args[1].dims("label")?;
        let count = args[0].shape()[1];
        ensure!(rows > 0 && columns >= 5, "label has shape {}, but needs rows of 5 or more", Tuple(args[1].shape()));
        let dtype = args[0].dtype();
        let divisors = Tensor::vector(&variances(self.variances.as_deref())?)?;
        let background = if self.negative_mining_ratio > 0.0 {
            args[2].detach().to_real()?.softmax(1)?.narrow(1, 0, 1)?
        } else {
            Tensor::zeros(dtype, &[batch])?
        };
        let inputs = [&args[0].broadcast_to(&[batch, count, 4])?, &args[1], &background];
        let attrs = (self.clone(), columns);
        let shapes = [&[count, 1][..], &[count]];
        let [matches, classes] =
            for_each_example("match_anchors", attrs, &self.settings(), inputs, shapes, |attrs, inputs, outputs| {
                let (this, columns) = attrs;
                let [anchors, labels, background] = inputs;
                let [matches, classes] = outputs;
                let labels: Vec<_> = labels.chunks(*columns).take_while(|label| label[0] != -1.0).collect();
                this.assign(anchors, &labels, background, matches, classes)
            })?;
        let boxes = args[1].narrow(2, 1, 4)?.cast(dtype)?.take_along(1, &matches, Bounds::Clip)?;
        let [offsets, mask] =
            map_many([&encode(&boxes, &args[0])?, &matches, &divisors], |[offset, label, divisor]| {
                [label.ge(0.0).select(offset / divisor, 0.0), label.ge(0.0)]
            })?;
        Ok(smallvec![offsets.flatten_from(1)?, mask.flatten_from(1)?, classes.cast(dtype)?])
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.require(0, [Some(1), None, Some(4)])?;
        facts.require(2, [facts.input(1).dim(0), None, facts.input(0).dim(1)])
    }
}

/// Turns predictions into detections of shape (batch, anchors, 6): a class, a score and four corners, best first.
///
/// The classes are numbered without the background. A row that is dropped has the class -1.
#[derive(Attrs, Clone, Debug)]
#[op("_contrib_MultiBoxDetection", alias = "_npx_multibox_detection", inputs(cls_prob, loc_pred, anchor))]
struct MultiBoxDetection {
    /// Keep the corners inside the image.
    #[attr(default = true)]
    clip: bool,
    /// The lowest score of a detection.
    #[attr(default = 0.01)]
    threshold: f64,
    /// The class of the background.
    #[attr(default = 0)]
    background_id: isize,
    /// A box is dropped if it overlaps a better one by this much. Outside (0, 1], nothing is sorted or dropped.
    #[attr(default = 0.5)]
    nms_threshold: f64,
    /// Let boxes suppress those of other classes too.
    #[attr(default = false)]
    force_suppress: bool,
    /// The factors of the four offsets. By default, (0.1, 0.1, 0.2, 0.2).
    variances: Option<List<f64>>,
    /// If positive, only this many of the best detections take part.
    #[attr(default = -1)]
    nms_topk: isize,
}

impl MultiBoxDetection {
    /// How many of the best detections are sorted and suppressed.
    fn most_ranked(&self) -> usize {
        if self.nms_threshold > 0.0 && self.nms_threshold <= 1.0 { limit(self.nms_topk) } else { 0 }
    }

    /// The largest overlap that is tolerated.
    fn max_overlap(&self) -> f32 {
        single(self.nms_threshold).next_down()
    }

    fn settings(&self) -> [f64; 5] {
        let by_class = f64::from(!self.force_suppress);
        [self.background_id as f64, self.threshold, self.most_ranked() as f64, self.max_overlap().into(), by_class]
    }

    fn detect(&self, scores: &[f64], boxes: &[f64], rows: &mut [f64]) -> Result {
        let count = boxes.len() / 4;
        let mut best = fallible::filled((-1.0, -1.0), count)?;
        let classes = (0..).zip(scores.chunks(count)).filter(|(class, _)| *class != self.background_id);
        for (class, (_, scores)) in classes.enumerate() {
            let better = best.iter_mut().zip(scores).filter(|(best, score)| **score > best.1);
            better.for_each(|(best, &score)| *best = (class as f64, score));
        }
        let is_valid = |&anchor: &usize| best[anchor].0 >= 0.0 && single(best[anchor].1) >= single(self.threshold);
        let mut order = fallible::collect((0..count).filter(is_valid))?;
        let most = self.most_ranked();
        let top = ranked(order.iter().copied(), most, |anchor| best[anchor].1)?;
        order[..top.len()].copy_from_slice(&top);

        let mut suppressor = Suppressor::new(self.max_overlap());
        rows.fill(-1.0);
        for (place, (row, anchor)) in rows.chunks_mut(6).zip(order).enumerate() {
            let (class, score) = best[anchor];
            let rect = Rect::new(&boxes[4 * anchor..], Format::Corner);
            let rivals = if self.force_suppress { 0 } else { class as i64 };
            let is_kept = most == 0 || (place < most && suppressor.keeps(rect, rivals)?);
            row[..2].copy_from_slice(&[if is_kept { class } else { -1.0 }, score]);
            row[2..].copy_from_slice(&rect.0);
        }
        Ok(())
    }
}

impl Operator for MultiBoxDetection {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let [batch, _, count] = args[0].dims("cls_prob")?;
        let offsets = args[1].reshape(&[batch, count, 4])?;
        let scales = variances(self.variances.as_deref())?;
        let boxes = decode(&offsets, &args[2], Format::Corner, scales, f64::INFINITY)?;
        let boxes = if self.clip { boxes.map(|at| at.clamp(0.0, 1.0))? } else { boxes };
        let inputs = [&args[0], &boxes];
        let settings = self.settings();
        let [rows] = for_each_example(
            "rank_detections",
            self.clone(),
            &settings,
            inputs,
            [&[count, 6]],
            |this, inputs, [rows]| {
                let [scores, boxes] = inputs;
                this.detect(scores, boxes, rows)
            },
        )?;
        Ok(rows.cast(args[0].dtype())?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        let batch = facts.input(0).dim(0);
        let count = facts.input(0).dim(2);
        facts.require(1, [batch, count.map(|count| count.saturating_mul(4))])?;
        facts.require(2, [Some(1), count, Some(4)])
    }
}
