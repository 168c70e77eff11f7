"""The tokenizer of a pretrained model as graph operations, with the ids that Hugging Face's `tokenizers` gives."""
