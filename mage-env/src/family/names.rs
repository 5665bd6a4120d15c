//! The words that tasks draw their names from. No two splits share one.

use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use crate::Split;

pub(super) const PEOPLE: &str = "Amir Bea Carl Dina Eli Fay Gus Hana Ivan Jo Kofi Lena Max Nia \
    Omar Pia Quinn Rosa Sven Tara Uma Vic Wes Xena Yuri Zoe Anton Bianca Cyrus Dora Emil Freya \
    Gil Hugo Iris Jude Kira Leo Mona Ned Olga Paul Rita Saul Tom Vera Walt Yara";
pub(super) const THINGS: &str = "ring coin letter ticket watch medal photo glove pen wallet \
    whistle stamp badge purse diary locket compass marble ribbon thimble necklace passport candle \
    feather";
pub(super) const PLACES: &str = "attic barn shed porch pantry garage library office hall cabin \
    tower chapel stable loft studio lobby closet nursery laundry bakery gym vault tent mill harbour \
    orchard tunnel cave museum station school bank market hotel theatre clinic factory yard forge \
    lodge";
pub(super) const FOODS: &str = "rice pasta bread cheese stew pie toast fish cake yogurt honey \
    pizza omelette porridge sausage melon mango pear plum bacon chicken pudding pancake sandwich \
    burger noodles beans corn steak tofu lemon peach carrot potato waffle biscuit ham lobster \
    pumpkin banana";
pub(super) const TOOLS: &str = "hammer wrench drill saw chisel file clamp brush knife needle \
    magnet lever pump rope chain hook tape glue wire spade torch mallet funnel bolt screw nail \
    spring gear valve fuse ladder bucket sponge razor ruler blade belt plug pipe hose";
pub(super) const ANIMALS: &str = "fox hare otter badger goat horse camel llama zebra tiger wolf \
    deer moose rabbit beaver donkey pony lion bear panda lizard turtle frog goose duck swan heron \
    falcon owl parrot ferret mouse sheep pig bull monkey koala seal crab eagle";
pub(super) const COLOURS: &str = "amber azure beige bronze brown coral cream crimson cyan emerald \
    grey indigo ivory jade khaki lilac lime magenta maroon mauve navy ochre olive orange pink \
    purple ruby rust scarlet silver tan teal violet yellow copper mint sand slate pearl cherry";
/// Actions that buy the answer.
pub(super) const INQUIRIES: &str =
    "phone inquire consult ask peek research investigate check spy query study probe";

/// `count` different words of `list` that belong to `split`. A quarter each are kept for validation
/// and for the test.
pub(super) fn draw(
    list: &'static str,
    split: Split,
    count: usize,
    rng: &mut ChaCha8Rng,
) -> Vec<&'static str> {
    let splits = [Split::Test, Split::Validation, Split::Train, Split::Train].into_iter().cycle();
    let own = list.split_whitespace().zip(splits).filter(|&(_, own)| own == split);
    let mut words: Vec<&str> = own.map(|(word, _)| word).collect();
    words.shuffle(rng);
    words.truncate(count);
    words
}
