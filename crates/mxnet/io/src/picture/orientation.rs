//! How the stored rows of a picture are to be turned, as EXIF and TIFF say it.

const TAG: usize = 0x112;
const SHORT: usize = 3;
const ENTRY_LEN: usize = 12;

/// The stored picture is flipped first, and then transposed. The default changes nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Orientation {
    pub transposes: bool,
    pub flips_rows: bool,
    pub flips_columns: bool,
}

impl Orientation {
    /// From the value of the tag, which is from 1 to 8. Any other changes nothing.
    pub fn from_code(code: usize) -> Self {
        Self {
            transposes: matches!(code, 5..=8),
            flips_rows: matches!(code, 3 | 4 | 6 | 7),
            flips_columns: matches!(code, 2 | 3 | 7 | 8),
        }
    }

    /// From an EXIF block. One that is damaged changes nothing.
    pub fn from_exif(block: &[u8]) -> Self {
        find_code(block).map(Self::from_code).unwrap_or_default()
    }
}

/// The block is a TIFF file without pixels, whose first directory has the tag.
fn find_code(block: &[u8]) -> Option<usize> {
    let is_big_endian = match block.first_chunk()? {
        b"MM\0*" => true,
        b"II*\0" => false,
        _ => return None,
    };
    let number = |at: usize, len: usize| {
        let bytes = block.get(at..)?.get(..len)?.iter();
        let append = |number: usize, &byte: &u8| number << 8 | usize::from(byte);
        Some(if is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    };
    let directory = number(4, 4)?;
    let mut entries = (0..number(directory, 2)?).map(|index| directory + 2 + index * ENTRY_LEN);
    let entry = entries.find(|&entry| number(entry, 2) == Some(TAG) && number(entry + 2, 2) == Some(SHORT))?;
    number(entry + 8, 2)
}
