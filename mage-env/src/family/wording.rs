//! The sentences that tasks are told in.
//!
//! `{x}` is an option and `{y}` another, `{who}` is a person, and `{thing}` is what is sought.

use super::names;
use super::structure::Structure;

pub(super) type Lines = &'static [&'static str];

/// A story that any structure can be told in.
pub(super) struct Setting {
    pub options: &'static str,
    pub openings: Lines,
    pub questions: Lines,
    /// What comes of choosing `{x}`, if that is right and if it is wrong.
    pub hits: Lines,
    pub misses: Lines,
    /// That `{x}` is right, and that it is not.
    pub answers: Lines,
    pub denials: Lines,
    /// For a lookup: its opening, its question about `{who}`, and that `{who}` has `{x}`.
    pub crowds: Lines,
    pub queries: Lines,
    pub facts: Lines,
}

pub(super) const SETTINGS: [Setting; 5] = [
    Setting {
        options: names::PLACES,
        openings: &[
            "{who} has hidden the {thing}.",
            "The {thing} is lost somewhere in town.",
            "You are hunting for {who}'s {thing}.",
        ],
        questions: &["Where do you search?", "Which place do you try?", "Choose a place."],
        hits: &["You find the {thing}.", "There it is.", "The {thing} is in the {x}."],
        misses: &[
            "The {x} is empty.",
            "It is not in the {x}.",
            "You search the {x} in vain.",
            "There is nothing here but dust.",
        ],
        answers: &[
            "It was in the {x}.",
            "{who} fetches it from the {x}.",
            "The {x} is where it turns up.",
            "A neighbour comes across the {thing} by chance, at the {x}.",
        ],
        denials: &["It is not in the {x}.", "The {x} does not hold it.", "Nor is it at the {x}."],
        crowds: &["You deliver parcels to people who stay put.", "Your friends have scattered."],
        queries: &["A parcel comes for {who}. Where do you take it?", "Where is {who}?"],
        facts: &[
            "{who} is in the {x}.",
            "{who} spends the day at the {x}.",
            "The {x} is where {who} sits.",
        ],
    },
    Setting {
        options: names::FOODS,
        openings: &[
            "{who} is a fussy guest.",
            "You run a cafe, and a critic is at the table.",
            "It is your turn to feed {who}.",
        ],
        questions: &["What do you serve?", "Pick a meal.", "The guest is hungry. What will it be?"],
        hits: &["The plate comes back clean.", "{who} loves the {x}.", "They ask for more {x}."],
        misses: &[
            "{who} pushes the {x} away.",
            "The {x} goes cold on the plate.",
            "He will not touch the {x}.",
            "She frowns, and eats nothing.",
        ],
        answers: &[
            "{who} wanted {x}.",
            "She sends out for {x} instead.",
            "Only {x} would have pleased him.",
            "The waiter whispers that their favourite is the {x}.",
        ],
        denials: &["{who} never eats {x}.", "The {x} is no good either.", "She does not like {x}."],
        crowds: &["Each of your regulars has a usual order.", "You cook for a whole family."],
        queries: &["{who} sits down. What do you bring?", "What does {who} get for lunch?"],
        facts: &["{who} likes {x}.", "{who} always orders the {x}.", "The {x} is for {who}."],
    },
    Setting {
        options: names::TOOLS,
        openings: &[
            "An old machine keeps breaking down.",
            "{who} calls you in to mend an engine.",
            "The box that holds the {thing} is jammed.",
        ],
        questions: &["What do you use?", "It is stuck. Which tool do you reach for?", "Take one."],
        hits: &["That does it.", "The {x} works at once.", "You fix it with the {x}."],
        misses: &[
            "The {x} makes no difference.",
            "You waste an hour with the {x}.",
            "It is still stuck.",
            "The {x} slips and fails.",
        ],
        answers: &[
            "The job needed the {x}.",
            "{who} does it in a moment with the {x}.",
            "The manual says to use the {x}.",
            "You should have taken the {x}.",
        ],
        denials: &[
            "The {x} would not work.",
            "Never use the {x} on it.",
            "Neither will the {x} do.",
        ],
        crowds: &["You hand out tools in a workshop.", "Everyone on the crew has one tool."],
        queries: &["{who} holds out a hand. What do you pass?", "Find the tool for {who}."],
        facts: &["{who} uses the {x}.", "{who} needs the {x} today.", "The {x} belongs to {who}."],
    },
    Setting {
        options: names::ANIMALS,
        openings: &[
            "You back a runner in the village race.",
            "{who} is thinking of an animal.",
            "Some creature has run off with the {thing}.",
        ],
        questions: &["Which animal do you name?", "Make your guess.", "Who is it this time?"],
        hits: &["Yes, the {x}!", "You collect your prize.", "It was the {x}, as you said."],
        misses: &[
            "No, it was not the {x}.",
            "The {x} lets you down.",
            "The crowd laughs at your guess.",
            "You lose with the {x}.",
        ],
        answers: &[
            "It was the {x}.",
            "The answer is {x}.",
            "{who} grins and points at the {x}.",
            "Those who said {x} are cheering.",
        ],
        denials: &[
            "It was not the {x}.",
            "Nor was it the {x}.",
            "The {x} had nothing to do with it.",
        ],
        crowds: &["You look after other people's pets.", "Each child has adopted an animal."],
        queries: &["{who} is at the gate. Which pet do you fetch?", "Name the animal of {who}."],
        facts: &["{who} owns the {x}.", "{who} came with the {x}.", "{who}: {x}."],
    },
    Setting {
        options: names::COLOURS,
        openings: &[
            "A row of painted doors stands before you.",
            "{who} has locked the {thing} behind a coloured panel.",
            "Press a button to get out.",
        ],
        questions: &["Which colour?", "You may try one colour.", "Your move."],
        hits: &["It opens.", "A bell rings for {x}.", "You are through the {x} one."],
        misses: &[
            "The {x} one stays shut.",
            "Nothing happens.",
            "A buzzer sounds when you touch {x}.",
            "Sorry, {x} is wrong.",
        ],
        answers: &[
            "A light blinks over the {x} one.",
            "The right colour was {x}.",
            "Someone has scratched a word on the wall: {x}.",
            "Try {x} next time.",
        ],
        denials: &[
            "A sign says that it is not {x}.",
            "No one gets out by {x}.",
            "It is never {x}.",
        ],
        crowds: &["You give out team shirts.", "Every player has a colour of their own."],
        queries: &["Next in line is {who}.", "Which colour does {who} wear?"],
        facts: &["{who} wears {x}.", "{who} plays for the {x} team.", "You see {who} in {x}."],
    },
];

/// Results that suit any setting.
pub(super) const HITS: Lines = &["Right.", "Well done.", "You win.", "That is correct."];
pub(super) const MISSES: Lines = &["Wrong.", "No luck.", "Not this time.", "That was a mistake."];
/// That `{x}` is wrong and `{y}` right, in one sentence.
pub(super) const CORRECTIONS: Lines =
    &["It was not the {x} but the {y}.", "You chose the {x}, and it was the {y}."];
/// That neither is right.
pub(super) const TWO_DENIALS: Lines =
    &["It is neither the {x} nor the {y}.", "Nor is it the {x} or the {y}."];
pub(super) const LISTS: Lines = &["You check your list.", "A notice is on the wall.", "You hear:"];

/// `{x}` is the action that buys the answer.
pub(super) const OFFERS: Lines = &[
    "For a fee of 0.5 you may {x} instead, and learn the answer.",
    "To {x} costs 0.5 and the turn, but it gives the answer.",
    "You can {x} at a price of 0.5.",
];
pub(super) const PURCHASES: Lines = &["You pay.", "The turn is gone.", "It is money well spent."];

pub(super) const CLAIMS: Lines = &["{who} says {x}.", "{who} points to the {x}.", "{who}: {x}."];
pub(super) const TRUTHS: Lines = &["{who} was right.", "{who} told the truth."];
pub(super) const LIES: Lines = &["{who} lied.", "{who} was lying."];

pub(super) const EARLIER: Lines =
    &["It comes before the {x}.", "Try an earlier one.", "The answer is earlier in the list."];
pub(super) const LATER: Lines =
    &["It comes after the {x}.", "Try a later one.", "The answer is later in the list."];

pub(super) const HALFWAY: Lines =
    &["So far, so good. And the second?", "That is the first. Now choose again."];

/// A sentence of no importance is one of each.
pub(super) const SUBJECTS: Lines = &[
    "A bus",
    "The clock",
    "Her radio",
    "His old bicycle",
    "An empty cart",
    "Your shadow",
    "The train from the coast",
    "Someone",
];
pub(super) const PREDICATES: Lines = &[
    "stops.",
    "is there as always.",
    "does not move.",
    "makes a noise, and then another.",
    "was here before the rain.",
    "has seen better days.",
    "goes by with no sound at all.",
    "is out in the sun.",
];

/// What the rules may say of a structure.
pub(super) fn rules(structure: Structure) -> Lines {
    match structure {
        Structure::Elimination | Structure::Told | Structure::Excluded | Structure::Advice => &[
            "The answer is the same every time.",
            "Only one choice is right, and it never changes.",
            "You have one try in each round.",
        ],
        Structure::Lookup => &["They never swap.", "Remember who has what."],
        Structure::Noisy => {
            &["One choice usually works, and the others seldom do.", "Luck plays a part."]
        }
        Structure::Drift => {
            &["Now and then the answer changes.", "What was right may not stay so."]
        }
        Structure::Liar => &[
            "The answer is new each time. Your helper knows it, but may be a liar.",
            "Your guide tells the truth always, or never.",
        ],
        Structure::Order => &["The options are in order.", "A miss tells you which way to go."],
        Structure::Combination => &["It takes two right choices in a row.", "There are two steps."],
    }
}
