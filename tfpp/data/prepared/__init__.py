"""Prepared folders: the results of ops on a corpus, in shards that are each made on their own.

    data-00000-of-00064.tfrecord    the shards
    _manifest.json                  the job and every shard's receipt; written last
    _tfpp/job.json                  all that decides the shards' bytes; written first
    _tfpp/receipts/00000.json       written after its shard
    _tfpp/tokenizers/0/             as `Tokenizer.save` writes it
    _tfpp/partial/                  files that are being written

Every file gets its name by a rename, and equal jobs write equal bytes. So nothing needs a lock:
any number of processes may work on a folder, even on the same shard.
"""
