"""A drug's name without its dose, form, route and salt."""

import re
from collections.abc import Callable
from itertools import pairwise


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_UNIT = r"(?:mg|mcg|ug|g|gm|grams?|kg|ml|l|meq|mmole?|units?|unt|iu|hr?|min|act|%)(?![a-z])"
_DOSE = re.compile(rf"(?<![a-z\d])\d[\d.,/-]*\s*{_UNIT}(?:\s*/\s*[\d.]*\s*{_UNIT})*", re.IGNORECASE)
_PACK = re.compile(r"^\d[\d.]* \w+[\w ]*?\s*(?::|\s-)\s+")  # "5 ML VIAL : "
_ASIDE = re.compile(r"\([^)]*\)?|\[[^\]]*\]|\*[^*]*\*|\s(?:in|for)\s.*")
_FORMS = _words("""
    tab tabs tablet tablets tbec tbdp cap caps capsule capsules cpdr cpep chew chewable pack packet powder
    inj injection injectable soln solr sol solution susp suspension syrup elixir liq liquid conc concentrate
    emul emulsion supp suppository subl patch cream crea oint ointment gel jelly spray drops lozenge rinse
    neb nebu nebulizer inhaler inh inhalation mdi hfa aers diskus vial mdv sdv syringe syr syrg amp bag pen
    premix prmx ivpb piggyback minibag mbp lvp infusion drip bolus pca rtu ud flex cont each po iv im sc sq
    subq subcutaneous sl ij re pr mt ex in oral rectal topical nasal ophth ophthalmic intravenous ec er xl
    xr sr cr dr ir la odt pf extended delayed immediate release disintegrating replacement ns d5w mg mcg ml
    meq unit units human porcine
""")
# Cations, anions, esters and waters of hydration, with British spellings and a pharmacy's abbreviations.
_SALTS = _words("""
    sodium sod na disodium monosodium trisodium potassium dipotassium calcium magnesium zinc meglumine
    dimeglumine tromethamine trometamol olamine epolamine diethylamine erbumine arginine lysine choline
    hcl hydrochloride dihydrochloride monohydrochloride dihcl hbr hydrobromide chloride bromide iodide
    methylbromide mbr sulfate sulphate sulf so4 bisulfate hemisulfate methylsulfate metilsulfate phosphate phos
    diphosphate nitrate carbonate bicarbonate citrate dicitrate tartrate bitartrate hemitartrate tart bit
    succinate hemisuccinate ethylsuccinate succ suc fumarate hemifumarate difumarate maleate dimaleate malate
    mesylate mesilate dimesylate methanesulfonate besylate besilate tosylate tosilate ditosylate esylate
    edisylate camsylate napsylate isethionate acetate diacetate gluconate digluconate oxalate hyclate
    propionate dipropionate lactate lactobionate pamoate embonate benzoate salicylate stearate estolate
    palmitate valerate butyrate furoate xinafoate trifenatate acetonide hexacetonide pivalate decanoate
    enanthate enantate cypionate undecanoate aspartate saccharate tannate polistirex polacrilex axetil proxetil
    pivoxil medoxomil cilexetil etexilate mofetil fosamil hydrogen dihydrogen monohydrate monohyd dihydrate
    trihydrate hemihydrate sesquihydrate pentahydrate anhydrous
""")
# After these the salt is the drug: potassium chloride, dimethyl fumarate, Ringer's lactate.
_BASES = _words("""
    sodium sod na disodium potassium calcium magnesium ferrous ferric zinc barium aluminum aluminium lithium iron
    silver copper cupric chromic manganese selenium strontium gallium lanthanum bismuth ammonium hydrogen
    dimethyl monomethyl diroximel methyl ethyl benzyl amyl choline ringer ringers ringer's
""")
_ELECTROLYTE_ANIONS = _words("chloride carbonate bicarbonate")  # with a cation, an ingredient of its own
_NAMED_AFTER_THEIR_SALT = _words("valproate divalproex nitroprusside cromoglicate cromoglycate fusidate")


def _without_salts(words: list[str]) -> list[str]:
    if words[0] in _BASES and _NAMED_AFTER_THEIR_SALT.isdisjoint(words):
        return words
    for i, (cation, anion) in enumerate(pairwise(words)):
        if cation in _BASES and anion in _ELECTROLYTE_ANIONS:
            return [word for word in words[:i] if word not in _SALTS] + words[i:]
    return [word for word in words if word not in _SALTS] or words


def looks_like_a_product(text: str, salts: frozenset[str] = _SALTS) -> bool:
    """Whether `text` has a dose, form or salt, and no other number that could tell two drugs apart."""
    words = text.casefold().split()
    if len(words) < 2 or re.search(r"(?<![a-z\d])\d", _DOSE.sub("", _PACK.sub("", text.casefold()))):
        return False
    return bool(_DOSE.search(text)) or words[-1] in _FORMS or words[-1] in salts


def drug_name(text: str, without_salts: Callable[[list[str]], list[str]] = _without_salts) -> str:
    """From DILTIAZEM HCL 25 MG/5ML IV SOLN to diltiazem. A code, such as N02BE01, stays as it is."""
    if re.fullmatch(r"\S*\d\S*", text):
        return text
    bare = _DOSE.sub(" ", _ASIDE.sub(" ", _PACK.sub("", text.casefold())))
    ingredients = []
    for ingredient in re.split(r"[-/+](?=\s*[^\W\d])", bare):
        words = [word for word in re.findall(r"[^\W\d_][\w']*(?:-\d+\b)?", ingredient) if word not in _FORMS]
        if words:
            ingredients.append(" ".join(without_salts(words)))
    return "-".join(ingredients) or text.casefold()
