MAX_LINE_BYTES = 64 * 1024  # http.client has the same limit.
