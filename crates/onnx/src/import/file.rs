//! A model's file, and the tensors that it holds or refers to.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use prost::Message;
use prost::bytes::Bytes;
use remx_tensor::{Buffer, DType, Error, Layout, Result, Shape, Tensor, Tuple, bail, ensure, invalid};
use rustc_hash::FxHashSet;

use super::messages;

/// What a file says of a model.
pub struct Description {
    /// The program that wrote it, with its version.
    pub producer: String,
    /// The inputs that have no initializer.
    pub inputs: Vec<Port>,
    /// The outputs.
    pub outputs: Vec<Port>,
}

/// An input or an output of a model.
pub struct Port {
    /// Its name.
    pub name: String,
    /// ONNX's code for the type of its elements, or 0 if it is not declared as a tensor.
    pub type_code: i32,
    /// The length of each axis that is not dynamic, if the rank is declared.
    pub shape: Option<Vec<Option<usize>>>,
}

impl Port {
    pub(super) fn of(info: &messages::ValueInfo) -> Self {
        let tensor = info.r#type.as_ref().and_then(|declared| declared.tensor_type.as_ref());
        let len = |dim: &messages::Dimension| usize::try_from(dim.dim_value?).ok();
        Self {
            name: info.name.clone(),
            type_code: tensor.map_or(0, |tensor| tensor.elem_type),
            shape: tensor.and_then(|tensor| tensor.shape.as_ref()).map(|shape| shape.dim.iter().map(len).collect()),
        }
    }
}

/// The type with one of ONNX's codes.
pub fn dtype_of(code: i64) -> Result<DType> {
    let lacking = |name| Err(invalid!("remx has no dtype for ONNX's type {code} ({name})"));
    Ok(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        16 => DType::BF16,
        8 => return lacking("string"),
        14 | 15 => return lacking("complex"),
        17..=20 | 24 => return lacking("float8"),
        21 | 22 => return lacking("int4"),
        23 => return lacking("float4"),
        25 | 26 => return lacking("int2"),
        _ => return lacking("unknown"),
    })
}

pub struct ModelFile {
    path: PathBuf,
    /// All but its graph.
    pub model: messages::Model,
    pub graph: messages::Graph,
}

impl ModelFile {
    pub fn open(path: &Path) -> Result<Self> {
        let refusal = |problem: &dyn std::fmt::Display| {
            invalid!("cannot read '{}': it is damaged, or is not an ONNX model ({problem})", path.display())
        };
        let bytes = Bytes::from_owner(Contents(remx_io::read_file(path)?));
        let mut model = messages::Model::decode(bytes).map_err(|error| refusal(&error))?;
        let graph = model.graph.take().ok_or_else(|| refusal(&"it has no graph"))?;
        if graph.output.is_empty() {
            return Err(refusal(&"its graph has no outputs"));
        }
        // This field follows the graph, so a file that is cut off there decodes without it.
        if model.opset_import.is_empty() {
            return Err(refusal(&"it names no operator set"));
        }
        Ok(Self { path: path.into(), model, graph })
    }

    pub fn blame(&self, error: Error) -> Error {
        error.within(format_args!("cannot import '{}'", self.path.display()))
    }

    pub fn describe(&self) -> Description {
        let stored: FxHashSet<_> = self.graph.initializer.iter().map(|tensor| &tensor.name).collect();
        Description {
            producer: format!("{} {}", self.model.producer_name, self.model.producer_version).trim().into(),
            inputs: self.graph.input.iter().filter(|info| !stored.contains(&info.name)).map(Port::of).collect(),
            outputs: self.graph.output.iter().map(Port::of).collect(),
        }
    }

    pub fn tensor(&self, stored: &messages::Tensor) -> Result<Tensor> {
        let dtype = dtype_of(stored.data_type.into())?;
        let shape: Option<Shape> = stored.dims.iter().map(|&len| usize::try_from(len).ok()).collect();
        let shape = shape.ok_or_else(|| invalid!("the shape {} has a negative length", Tuple(&stored.dims)))?;
        if stored.data_location == messages::Tensor::EXTERNAL {
            return self.external(stored, dtype, &shape);
        }
        if let Some(bytes) = &stored.raw_data {
            return Tensor::copy_of_bytes(dtype, &shape, bytes);
        }
        match dtype {
            DType::F32 => Tensor::from_slice(&stored.float_data, &shape),
            DType::F64 => Tensor::from_slice(&stored.double_data, &shape),
            DType::I64 => Tensor::from_slice(&stored.int64_data, &shape),
            DType::U32 | DType::U64 => Tensor::from_slice(&stored.uint64_data, &shape)?.cast(dtype),
            // These are stored as their bits.
            DType::F16 | DType::BF16 => {
                let bits = Tensor::from_slice(&stored.int32_data, &shape)?.cast(DType::U16)?;
                bits.with_bytes(|bytes| Tensor::copy_of_bytes(dtype, &shape, bytes))?
            }
            _ => Tensor::from_slice(&stored.int32_data, &shape)?.cast(dtype),
        }
    }

    fn external(&self, stored: &messages::Tensor, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let entry = |key: &str| stored.external_data.iter().find(|pair| pair.key == key).map(|pair| &pair.value);
        let number = |key: &str| {
            let parse = |text: &String| text.parse::<u64>().map_err(|_| invalid!("its {key} '{text}' is no number"));
            entry(key).map(parse).transpose()
        };
        let Some(location) = entry("location") else { bail!("its external data has no location") };
        let bytes = Buffer::bytes_for(dtype, Layout::row_major(shape)?.size())? as u64;
        let offset = number("offset")?.unwrap_or(0);
        let length = number("length")?.unwrap_or(bytes);
        ensure!(length == bytes, "{length} bytes do not hold shape {} in {dtype}", Tuple(shape));

        let mut file = File::open(self.locate(location)?)?;
        let size = file.metadata()?.len();
        let fits = offset.checked_add(bytes).is_some_and(|end| end <= size);
        ensure!(fits, "it needs {bytes} bytes from {offset} of '{location}', which has only {size}");
        file.seek(SeekFrom::Start(offset))?;
        Tensor::from_bytes(dtype, shape, |bytes| Ok(file.read_exact(bytes)?))
    }

    /// The regular file at a location of external data, which has to lie beneath the model's folder once all links are
    /// followed. A model that is itself a link, as in a hub's cache, also has the folder that it leads to.
    fn locate(&self, location: &str) -> Result<PathBuf> {
        let outside = || invalid!("its external data '{location}' does not lie beneath the model's folder");
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let folder = std::path::absolute(&self.path)?.with_file_name("");
        let found = folder.join(location).canonicalize().map_err(|error| {
            invalid!("its external data '{location}' needs to be beside the model, but cannot be read: {error}")
        })?;
        let folders = [folder.canonicalize()?, self.path.canonicalize()?.with_file_name("")];
        if !folders.iter().any(|folder| found.starts_with(folder)) {
            return Err(outside());
        }
        ensure!(found.is_file(), "its external data '{location}' is not a regular file");
        Ok(found)
    }
}

/// Lets the decoded tensors look into the bytes of the file, which are then copied only once.
struct Contents<T>(T);

impl<T: std::ops::Deref<Target = [u8]>> AsRef<[u8]> for Contents<T> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
