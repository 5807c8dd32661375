"""Files of token ids that some program has tokenized already.

headers     what each program's files say about their dtype, length and documents
documents   where the documents start, for files that store that
token_file  one file's tokens, checked as they are read
readers     the formats "tokens" and "megatron", whose examples are documents
"""
