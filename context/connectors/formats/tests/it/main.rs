//! Formats alone, on bytes in memory.

mod json;
mod parsing;
mod text_lines;
