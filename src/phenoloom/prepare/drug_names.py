"""A drug's name without its dose, form, route and salt."""

import re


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
_SALTS = _words("""
    hcl hydrochloride hbr sodium sod na potassium calcium magnesium sulfate bisulfate citrate tartrate
    bitartrate succinate succ fumarate maleate mesylate besylate acetate bromide phosphate gluconate oxalate
    hyclate propionate lactate
""")
# In these the salt is the drug.
_MINERALS = _words("""
    sodium potassium calcium magnesium ferrous zinc barium aluminum lithium iron
""")


def looks_like_a_product(text: str) -> bool:
    """Whether `text` has a dose, form or salt, and no other number that could tell two drugs apart."""
    words = text.casefold().split()
    if len(words) < 2 or re.search(r"(?<![a-z\d])\d", _DOSE.sub("", _PACK.sub("", text.casefold()))):
        return False
    return bool(_DOSE.search(text)) or words[-1] in _FORMS | _SALTS


def drug_name(text: str) -> str:
    """From DILTIAZEM HCL 25 MG/5ML IV SOLN to diltiazem. A code, such as N02BE01, stays as it is."""
    if re.fullmatch(r"\S*\d\S*", text):
        return text
    bare = _DOSE.sub(" ", _ASIDE.sub(" ", _PACK.sub("", text.casefold())))
    ingredients = []
    for ingredient in re.split(r"[-/+](?=\s*[^\W\d])", bare):
        words = [word for word in re.findall(r"[^\W\d_][\w']*(?:-\d+\b)?", ingredient) if word not in _FORMS]
        if words and words[0] not in _MINERALS:
            words = [word for word in words if word not in _SALTS] or words
        if words:
            ingredients.append(" ".join(words))
    return "-".join(ingredients) or text.casefold()
