//! Formats alone, on bytes in memory.

mod parsing;
mod text_lines;
