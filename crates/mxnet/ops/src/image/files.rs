//! Decoding.

use remx_io::picture::imdecode;

use crate::prelude::*;

/// Decodes the bytes of a picture file.
#[derive(Attrs)]
#[op("_cvimdecode", alias = "_npi_cvimdecode", inputs(buf))]
struct Decode {
    /// 0 for one channel of grey, and anything else for three of colour.
    #[attr(default = 1)]
    flag: i64,
    /// Put red first, and not blue as OpenCV does.
    #[attr(default = true)]
    to_rgb: bool,
}

impl Decode {
    fn run(&self, file: &[u8]) -> Result<Outputs> {
        Ok(imdecode(file, self.flag, self.to_rgb)?.into())
    }
}

impl Operator for Decode {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        ensure!(args[0].dtype() == DType::U8, "buf is {}, but needs to be uint8", args[0].dtype());
        args[0].with_bytes(|file| self.run(file))?
    }

    fn is_opaque(&self) -> bool {
        true
    }
}

/// Reads a picture file.
#[derive(Attrs)]
#[op("_cvimread", alias = "_npi_cvimread", output_types = [Fixed(DType::U8)])]
struct Read {
    /// Its path.
    filename: String,
    /// 0 for one channel of grey, and anything else for three of colour.
    #[attr(default = 1)]
    flag: i64,
    /// Put red first, and not blue as OpenCV does.
    #[attr(default = true)]
    to_rgb: bool,
}

impl Operator for Read {
    fn lower(&self, _: &Args) -> Result<Outputs> {
        // A graph from someone else must not reach the network, or wait for a pipe.
        let is_stream = remx_io::is_stream(self.filename.as_ref());
        ensure!(!is_stream, "'{}' is not a regular file. image.imread reads it", self.filename);
        Decode { flag: self.flag, to_rgb: self.to_rgb }
            .run(&remx_io::read_file(&self.filename)?)
            .map_err(|error| error.within(format_args!("'{}'", self.filename)))
    }

    fn is_opaque(&self) -> bool {
        true
    }
}
