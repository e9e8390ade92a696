# The paper's 3-Style set: news, books and reviews. It holds out 10% for validation and 6,000 documents for testing.
holdout: {validation: 0.1, test: 2000}
sources:
  realnews:
    name: RealNews
    home: https://github.com/rowanz/grover/tree/master/realnews (by request)
    files: [realnews.tar, realnews*.jsonl]
    member: realnews.jsonl
    format: jsonl
    replace: [['\n+', '\n\n']]
    style: news
  cnn-dailymail:
    name: CNN-DailyMail
    home: https://github.com/abisee/cnn-dailymail
    files: ["*.story"]
    format: text
    replace: [['(?ms)^@highlight.*', '']]  # The summary.
    style: news
  bookcorpus:
    name: BookCorpus
    home: https://github.com/soskek/bookcorpus
    files: ["out_txts/*.txt"]
    style: book
  bookcorpus-2015:
    name: BookCorpus
    files: [
      Romance/*.txt, Fantasy/*.txt, Science_fiction/*.txt, New_Adult/*.txt, Young_Adult/*.txt, Thriller/*.txt,
      Mystery/*.txt, Vampires/*.txt, Horror/*.txt, Teen/*.txt, Adventure/*.txt, Other/*.txt, Literature/*.txt,
      Humor/*.txt, Historical/*.txt, Themes/*.txt,
    ]
    style: book
  yelp:
    name: Yelp
    home: https://www.yelp.com/dataset
    files: [yelp_academic_dataset_review.json, review.json]
    format: jsonl
    style: review
  amazon-2013:
    name: Amazon
    home: https://snap.stanford.edu/data/web-Amazon.html or http://jmcauley.ucsd.edu/data/amazon/
    files: ["[Aa]mazon*/*.txt.gz"]
    format: key-value
    text: [review/text]
    html: true
    style: review
  amazon:
    name: Amazon
    files: ["reviews_*.json", "[Aa]mazon*/*.json", "[Aa]mazon*/*.jsonl"]
    format: loose-jsonl
    text: [reviewText, text]
    html: true
    style: review
  imdb:
    name: IMDB
    home: https://ai.stanford.edu/~amaas/data/sentiment/
    files: ["aclImdb/*/*/*_*.txt"]
    html: true
    style: review
  datafiniti:
    name: Datafiniti
    home: https://www.kaggle.com/datasets/datafiniti/hotel-reviews
    files: ["Datafiniti_Hotel_Reviews*.csv", 7282_1.csv]
    text: [reviews.text]
    replace: [['\s*\S*\.\.\. ?More\s*$', '']]  # Where the site cut a review off.
    style: review
  booking:
    name: Hotels-515K
    home: https://www.kaggle.com/datasets/jiashenliu/515k-hotel-reviews-data-in-europe
    files: [Hotel_Reviews.csv]
    text: [Positive_Review, Negative_Review]
    replace: [['^No (Positive|Negative)$', '']]
    style: review
