//! Pure text rules: what a process is, going by its name and command line. No I/O.
//!
//! Process text is bytes of any length and content. Rules match the text as it is; whatever is
//! shown passes through [`redact`], and through [`escape`] on its way to a terminal or a log.

pub mod escape;
pub mod redact;
