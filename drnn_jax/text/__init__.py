"""The text front end that both model families share: words, vocabularies, packed sentences and encoders."""
