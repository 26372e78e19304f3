//! The operators of `contrib`.

mod attention;
mod boxes;
mod deformable;
mod elements;
mod geometry;
mod hawkes;
mod multibox;
mod proposal;
mod quantize;
mod regions;
mod resize;
mod sketch;
mod sliding_window;
mod stencil;
