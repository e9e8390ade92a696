# Three styles from data sets that Hugging Face serves without a request. They are streamed unless they are in the inputs.
holdout: {validation: 0.05, test: 2000}
sources:
  CNN-DailyMail:
    home: https://huggingface.co/datasets/abisee/cnn_dailymail
    url: hf://datasets/abisee/cnn_dailymail/3.0.0/*.parquet
    files: ["cnn_dailymail/3.0.0/*.parquet"]
    text: [article]
    style: news
  Gutenberg:
    home: https://huggingface.co/datasets/sedthh/gutenberg_english
    url: hf://datasets/sedthh/gutenberg_english/data/*.parquet
    files: ["gutenberg_english/data/*.parquet"]
    text: [TEXT]
    replace: [['\n\n ?', '\n']]  # Every line end is doubled.
    style: book
  Yelp:
    home: https://huggingface.co/datasets/Yelp/yelp_review_full
    url: hf://datasets/Yelp/yelp_review_full/yelp_review_full/*.parquet
    files: ["yelp_review_full/*.parquet"]
    replace: [['\\n', '\n'], ['\\"+', '"']]
    style: review
  IMDB:
    home: https://huggingface.co/datasets/stanfordnlp/imdb
    url: hf://datasets/stanfordnlp/imdb/plain_text/*.parquet
    files: ["imdb/plain_text/*.parquet"]
    html: true
    style: review
