//! BM25 search over the catalogue.

use tantivy::collector::TopDocs;
use tantivy::directory::RamDirectory;
use tantivy::query::BooleanQuery;
use tantivy::schema::{Field, IndexRecordOption, Schema, TextFieldIndexing, TextOptions};
use tantivy::tokenizer::{
    Language, LowerCaser, SimpleTokenizer, Stemmer, StopWordFilter, TextAnalyzer, TokenizerManager,
};
use tantivy::{Index, ReloadPolicy, Searcher, Term, doc};

use super::catalog::Product;

const HITS: usize = 50;
/// Later words are ignored, so that a rambling query stays cheap.
const MAX_TERMS: usize = 128;
const ANALYZER: &str = "english";
const INDEXING_BYTES: usize = 15_000_000;

pub(super) struct Search {
    searcher: Searcher,
    field: Field,
    analyzer: TextAnalyzer,
}

impl Search {
    pub fn new(products: &[Product]) -> tantivy::Result<Self> {
        let stop_words = StopWordFilter::new(Language::English);
        let analyzer = TextAnalyzer::builder(SimpleTokenizer::default())
            .filter(LowerCaser)
            .filter(stop_words.unwrap_or_else(|| StopWordFilter::remove([])))
            // What splitting leaves of a possessive.
            .filter(StopWordFilter::remove(["s".into()]))
            .filter(Stemmer::new(Language::English))
            .build();
        let tokenizers = TokenizerManager::new();
        tokenizers.register(ANALYZER, analyzer.clone());
        let indexing = TextFieldIndexing::default()
            .set_tokenizer(ANALYZER)
            .set_index_option(IndexRecordOption::WithFreqs);
        let mut schema = Schema::builder();
        let field =
            schema.add_text_field("text", TextOptions::default().set_indexing_options(indexing));

        // In a single segment a document's number is its product's, and ties always break alike.
        let mut writer = Index::builder()
            .schema(schema.build())
            .tokenizers(tokenizers)
            .single_segment_index_writer(RamDirectory::create(), INDEXING_BYTES)?;
        for product in products {
            writer.add_document(doc!(field => searchable(product)))?;
        }
        let index = writer.finalize()?;
        let reader = index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        Ok(Self { searcher: reader.searcher(), field, analyzer })
    }

    /// The best products' places in the catalogue. A query is plain words, with no operators.
    pub fn find(&self, query: &str) -> tantivy::Result<Vec<usize>> {
        let mut terms = Vec::new();
        let mut analyzer = self.analyzer.clone();
        let mut words = analyzer.token_stream(query);
        while terms.len() < MAX_TERMS && words.advance() {
            terms.push(Term::from_field_text(self.field, &words.token().text));
        }
        let query = BooleanQuery::new_multiterms_query(terms);
        let hits = self.searcher.search(&query, &TopDocs::with_limit(HITS).order_by_score())?;
        Ok(hits.into_iter().map(|(_, address)| address.doc_id as usize).collect())
    }
}

fn searchable(product: &Product) -> String {
    let mut parts = vec![product.title.as_str(), &product.description];
    parts.extend(product.bullets.first().map(String::as_str));
    for (name, values) in &product.options {
        parts.push(name);
        parts.extend(values.iter().map(String::as_str));
    }
    parts.join(" ")
}
