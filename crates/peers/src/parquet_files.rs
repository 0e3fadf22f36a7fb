//! Parquet files in memory, with the settings that Parquet's users choose among.

use anyhow::Result;
use arrow_array::RecordBatch;
use arrow_schema::DataType;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion};

/// DataFusion's default.
pub const BATCH_ROWS: usize = 8192;

pub fn write(batches: &[RecordBatch], settings: WriterProperties, file: &mut Vec<u8>) -> Result<()> {
    file.clear();
    let mut writer = ArrowWriter::try_new(file, batches[0].schema(), Some(settings))?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.close().map(drop)?)
}

/// Reads every column, and returns the number of rows.
pub fn read(file: bytes::Bytes) -> Result<u64> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(BATCH_ROWS).build()?;
    batches.map(|batch| Ok(std::hint::black_box(batch?).num_rows() as u64)).sum()
}

/// Snappy, with and without dictionaries. Statistics are kept for each row group, as ours are, and not for each page.
pub fn snappy_settings() -> [WriterProperties; 2] {
    let snappy = || {
        WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
    };
    [snappy().build(), snappy().set_dictionary_enabled(false).build()]
}

fn zstd(level: i32) -> Result<WriterPropertiesBuilder> {
    Ok(WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::try_new(level)?)))
}

fn smallest(batches: &[RecordBatch], settings: impl IntoIterator<Item = WriterPropertiesBuilder>) -> Result<usize> {
    let mut file = Vec::new();
    settings.into_iter().try_fold(usize::MAX, |least, settings| {
        write(batches, settings.build(), &mut file).map(|()| least.min(file.len()))
    })
}

/// The size that asking for Zstandard gives: Arrow's level is 1, and that of Spark and DuckDB is 3.
pub fn usual_size(batches: &[RecordBatch]) -> Result<usize> {
    smallest(batches, [zstd(1)?, zstd(3)?])
}

/// The size at level 9, if each column is given whichever of Parquet's encodings suits it best.
pub fn tuned_size(batches: &[RecordBatch]) -> Result<usize> {
    let size_of_column = |column: usize| {
        let batches = batches.iter().map(|batch| batch.project(&[column])).collect::<Result<Vec<_>, _>>()?;
        let encodings = match batches[0].column(0).data_type() {
            DataType::Utf8 => [Encoding::PLAIN, Encoding::DELTA_LENGTH_BYTE_ARRAY, Encoding::DELTA_BYTE_ARRAY],
            _ => [Encoding::PLAIN, Encoding::DELTA_BINARY_PACKED, Encoding::BYTE_STREAM_SPLIT],
        };
        let base = zstd(9)?.set_writer_version(WriterVersion::PARQUET_2_0);
        let others = encodings.map(|encoding| base.clone().set_dictionary_enabled(false).set_encoding(encoding));
        smallest(&batches, others.into_iter().chain([base]))
    };
    (0..batches[0].num_columns()).map(size_of_column).sum()
}
