"""The words of the synthetic corpus: German, then its English renderings, commonest first."""

NAMES = "Anna, Jonas, Mia, Felix, Lena, Paul, Nora, Emil, Clara, Oskar, Ida, Bruno"

PEOPLE = """
der Mann: man; die Frau: woman, lady; das Kind: child, kid; der Arzt: doctor, physician;
die Lehrerin: teacher, instructor; der Freund: friend, pal; die Anwältin: lawyer, attorney;
der Chef: boss, manager; die Nachbarin: neighbour; der Kunde: customer, client;
der Gast: guest, visitor; die Autorin: author, writer; der Schüler: pupil, student;
der Koch: cook, chef; das Mädchen: girl; der Dieb: thief, burglar; die Malerin: painter, artist;
der Fahrer: driver; die Kollegin: colleague, coworker; der Händler: dealer, merchant, trader;
der Bäcker: baker; die Expertin: expert, specialist; der Seemann: sailor, seaman
"""

CHARACTERS = """
jung: young; alt: old, elderly; klug: clever, smart, intelligent; nett: nice, kind;
reich: rich, wealthy; berühmt: famous, renowned; mutig: brave, courageous; höflich: polite,
courteous; schüchtern: shy, timid; faul: lazy; ehrlich: honest; stur: stubborn, obstinate
"""

MOODS = """
glücklich: happy, glad; müde: tired, weary; traurig: sad, unhappy; krank: sick, ill;
wütend: angry, furious, mad; ängstlich: afraid, scared, frightened; still: quiet, silent;
überrascht: surprised, astonished; hungrig: hungry; besorgt: worried, anxious; stolz: proud;
verwirrt: confused, puzzled; dankbar: grateful, thankful
"""

# Things, what they can be like, and what one does with them (past/infinitive: past/base).
TOPICS = (
    (
        """das Auto: car, automobile; das Fahrrad: bicycle, bike; das Sofa: sofa, couch;
        der Tisch: table; die Lampe: lamp; der Teppich: carpet, rug; der Lastwagen: truck, lorry;
        der Ofen: oven, stove; das Boot: boat; der Regenschirm: umbrella; die Uhr: clock;
        der Eimer: bucket, pail; die Tasche: bag; der Schrank: cupboard, cabinet""",
        """groß: big, large; klein: small, little; neu: new; alt: old; billig: cheap, inexpensive;
        schön: beautiful, pretty, lovely; riesig: huge, enormous; rot: red; blau: blue;
        schmutzig: dirty, filthy; winzig: tiny; grün: green; schwer: heavy""",
        """kaufte/kaufen: bought/buy, purchased/purchase; verkaufte/verkaufen: sold/sell;
        reparierte/reparieren: repaired/repair, fixed/fix, mended/mend; fand/finden: found/find;
        wählte/wählen: chose/choose, picked/pick, selected/select; stahl/stehlen: stole/steal;
        versteckte/verstecken: hid/hide, concealed/conceal; putzte/putzen: cleaned/clean;
        bekam/bekommen: got/get, received/receive""",
    ),
    (
        """die Aufgabe: task, assignment; das Problem: problem, issue; der Plan: plan, scheme;
        der Fehler: mistake, error; die Antwort: answer, reply, response; die Idee: idea;
        die Regel: rule; das Ergebnis: result, outcome; der Vorschlag: proposal, suggestion;
        das Ziel: goal, aim; die Methode: method, technique; das Thema: topic, subject""",
        """wichtig: important; schwierig: difficult, hard; einfach: simple, easy; neu: new;
        seltsam: strange, odd, weird; dumm: stupid, silly, foolish; ungewöhnlich: unusual""",
        """verstand/verstehen: understood/understand, grasped/grasp; vergaß/vergessen:
        forgot/forget; erklärte/erklären: explained/explain; prüfte/prüfen: checked/check,
        examined/examine; besprach/besprechen: discussed/discuss; erwähnte/erwähnen:
        mentioned/mention; ignorierte/ignorieren: ignored/ignore, disregarded/disregard""",
    ),
    (
        """das Buch: book; der Brief: letter; die Geschichte: story, tale; der Bericht: report;
        das Gedicht: poem; die Nachricht: message, note; der Aufsatz: essay; der Roman: novel;
        der Vertrag: contract, agreement; das Handbuch: manual, handbook""",
        """lang: long, lengthy; kurz: short, brief; lustig: funny, amusing; langweilig: boring,
        dull; schrecklich: terrible, awful, dreadful; wunderbar: wonderful, marvellous""",
        """las/lesen: read/read; schrieb/schreiben: wrote/write; begann/beginnen: began/begin,
        started/start; beendete/beenden: finished/finish, completed/complete; änderte/ändern:
        changed/change, altered/alter; übersetzte/übersetzen: translated/translate""",
    ),
    (
        """die Tür: door; das Fenster: window; der Laden: shop, store; die Kiste: box, crate;
        das Paket: parcel, package; das Tor: gate; die Dose: can, tin; die Schublade: drawer""",
        "groß: big, large; klein: small, little; alt: old; weiß: white; schwarz: black",
        """öffnete/öffnen: opened/open; schloss/schließen: closed/close, shut/shut;
        bemerkte/bemerken: noticed/notice, spotted/spot; zerstörte/zerstören:
        destroyed/destroy, wrecked/wreck""",
    ),
)

# English puts these before the verb,
ADVERBS = """
oft: often, frequently; schnell: quickly, rapidly; endlich: finally, eventually;
selten: rarely, seldom; sofort: immediately, instantly; wahrscheinlich: probably;
heimlich: secretly; normalerweise: usually, normally; offensichtlich: obviously, clearly
"""

# and these at either end.
TIMES = """
gestern: yesterday; heute: today; am Montag: on Monday; am Freitag: on Friday;
im Herbst: in the autumn, in the fall; im Sommer: in the summer; im Winter: in the winter;
letzte Woche: last week; nach der Reise: after the trip, after the journey;
vor dem Abendessen: before dinner, before supper; in den Ferien: during the holidays,
during the vacation; vor zwei Jahren: two years ago; um 8 Uhr: at 8 o'clock
"""

DEGREES = "sehr: very, really; ziemlich: quite, rather, fairly; völlig: completely, totally"
MODALS = "wollte: wanted to, wished to; musste: had to, needed to; konnte: could, was able to"
REPORTS = "sagte: said; glaubte: believed, thought; hoffte: hoped; vermutete: assumed, supposed"
LINKS = "weil: because, since; obwohl: although, though; als: when; bevor: before"
