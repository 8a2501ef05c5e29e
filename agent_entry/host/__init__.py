"""The interface to the Mercury host: the payload, the caller, attachments and the result."""
