//! Validates the framing of Arrow IPC files. Arrow's readers trust the lengths in a damaged file, and accept a stream
//! that is truncated between two batches.

use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::ipc::reader::{FileReader, StreamReader};
use datafusion::arrow::ipc::root_as_message;
use datafusion::common::{DataFusionError, Result, plan_datafusion_err};

const FILE_MAGIC: [u8; 6] = *b"ARROW1";
/// The footer's length and the magic bytes.
const FILE_TRAILER_BYTES: u64 = 10;
const CONTINUATION_MARKER: [u8; 4] = [0xff; 4];

pub struct ArrowFile {
    pub schema: Schema,
    /// Whether the file has the stream format rather than the file format.
    pub is_stream: bool,
}

impl ArrowFile {
    pub fn inspect(mut reader: impl Read + Seek) -> Result<Self> {
        let file_size = reader.seek(SeekFrom::End(0))?;
        let is_stream = read_array(&mut reader, 0, file_size)? != FILE_MAGIC;
        let schema = if is_stream {
            validate_stream(&mut reader, file_size)?;
            reader.rewind()?;
            StreamReader::try_new(reader, None)?.schema()
        } else {
            validate_trailer(&mut reader, file_size)?;
            FileReader::try_new(reader, None)?.schema()
        };
        Ok(Self { schema: Arc::unwrap_or_clone(schema), is_stream })
    }
}

fn validate_trailer(reader: &mut (impl Read + Seek), file_size: u64) -> Result<()> {
    let offset = file_size.checked_sub(FILE_TRAILER_BYTES).ok_or_else(create_truncation_error)?;
    let footer_length = u32::from_le_bytes(read_array(reader, offset, file_size)?);
    let is_complete = read_array(reader, offset + 4, file_size)? == FILE_MAGIC && u64::from(footer_length) <= offset;
    is_complete.then_some(()).ok_or_else(create_truncation_error)
}

/// Checks that the messages are followed by an end-of-stream marker, and by nothing else. Reads no message body.
fn validate_stream(reader: &mut (impl Read + Seek), file_size: u64) -> Result<()> {
    let mut offset = 0;
    loop {
        // Streams of Arrow 0.14 and earlier have no continuation marker.
        if read_array(reader, offset, file_size)? == CONTINUATION_MARKER {
            offset += 4;
        }
        let header_length = u64::from(u32::from_le_bytes(read_array(reader, offset, file_size)?));
        offset += 4 + header_length;
        if header_length == 0 && offset == file_size {
            return Ok(());
        } else if header_length == 0 {
            return Err(plan_datafusion_err!("the Arrow stream ends at byte {offset} of {file_size}. Write it again"));
        } else if offset > file_size {
            return Err(create_truncation_error());
        }
        let mut header = vec![0; header_length as usize];
        reader.read_exact(&mut header)?;
        let body_length = root_as_message(&header).ok().and_then(|message| u64::try_from(message.bodyLength()).ok());
        offset += body_length.filter(|&length| length <= file_size).ok_or_else(create_truncation_error)?;
    }
}

fn read_array<const N: usize>(reader: &mut (impl Read + Seek), offset: u64, file_size: u64) -> Result<[u8; N]> {
    if offset + N as u64 > file_size {
        return Err(create_truncation_error());
    }
    let mut bytes = [0; N];
    reader.seek(SeekFrom::Start(offset))?;
    reader.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn create_truncation_error() -> DataFusionError {
    plan_datafusion_err!(
        "the file is truncated or is not Arrow IPC: it has no footer or end-of-stream marker. Write it again, and \
         close the writer"
    )
}
