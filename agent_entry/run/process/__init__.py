"""The process: from the payload to a result, whatever goes wrong."""
