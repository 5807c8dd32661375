"""Files of token ids that some program has tokenized already.

token_file   one file's tokens, checked as they are read. Start here.
headers      what each program's files say about their dtype, length and documents
documents    where the documents start, for the files that store that
"""
