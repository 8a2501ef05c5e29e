"""Read a model's last message: is it an answer, or which failure is it?"""
