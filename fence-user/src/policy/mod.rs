//! What a run may reach, and who said so.
