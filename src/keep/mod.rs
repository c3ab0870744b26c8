//! A drifted value to an edit of the bytes that set it.
