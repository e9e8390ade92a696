# The paper's 21-Style set. It holds out 10% for validation and 21,000 documents for testing.
# The paper does not say how it found topics, genres or dialogues, so those rules are ours.
extends: 3style
holdout: {test: 1000}
sources:
  realnews:
    style: null
    style_field: url
    classify: true
    rules:  # A whole segment of the path, or the first label of the host. Any topic may lie below /news/.
      opinion: '/(opinions?|editorials?|op-?ed|commentary|commentisfree|columnists?|letters)[/.]'
      sport: '/(sports?|football|soccer|baseball|basketball|hockey|cricket|rugby|tennis|golf|nfl|nba|mlb|nhl)[/.]'
      politics: '/(politics|elections?|congress|white-?house)[/.]'
      technology: '/(technology|tech|gadgets|computing)[/.]'
      sciences: '/(sciences?|sciencetech|space|environment|nature)[/.]'
      business: '/(business|finance|money|markets?|economy|investing)[/.]'
      entertainment: '/(entertainment|showbiz|tvshowbiz|celebrity|movies|film|music|tv|television|arts)[/.]'
      life: '/(life|lifestyle|life-?(and-?)?style|living|food|travel|fashion|health|parenting)[/.]'
      news: '/(world|national|nation|local|international|crime|(world|national|local|us|uk)-?news)/'
  cnn-dailymail: {style: null, classify: true}
  bookcorpus:
    style: null
    style_field: genres
    join: {files: [url_list.jsonl], key: page, "on": "@file", pattern: '([^/]+?)(?:__[^/]*)?/?$'}
    rules: &genres  # A book may have several, so the rarer ones come first.
      poetry: '\bpoetry'
      plays: '\b(screen)?plays\b'
      childrensbooks: '\bchildren'
      sciencefiction: '\b(science.fiction|sci-?fi)'
      fantasy: '\bfantasy'
      thriller: '\bthriller'
      adventure: '\badventure'
      romance: '\bromance'
    dialogues: &narratives [childrensbooks, sciencefiction, fantasy, thriller, adventure, romance]
    group_field: "@file"
  bookcorpus-2015: {style: null, style_field: "@folder", rules: *genres, dialogues: *narratives, group_field: "@file"}
  yelp:
    style: yelp
    style_field: categories
    join: {files: [yelp_academic_dataset_business.json, business.json], key: business_id, "on": business_id}
    rules: {hotel: '(?m)(^|, )Hotels(,|$)'}
  amazon-2013: null  # None of the 21 styles covers it.
  amazon: null
  imdb: {style: movie}
  datafiniti: {style: hotel}
  booking: {style: hotel}
  azlyrics:
    name: AZLyrics
    home: https://www.kaggle.com/datasets/albertsuarez/azlyrics
    files: ["azlyrics_lyrics_*.csv"]
    format: unescaped-csv
    text: [LYRICS]
    style: lyrics
