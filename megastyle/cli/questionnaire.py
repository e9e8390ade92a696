"""Write blinded questionnaires from a report, or score their answers."""

import json
from argparse import ArgumentParser, Namespace

from megastyle.files import user_path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=user_path, help="with --out, a report; with --answers, the questionnaires' folder")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument(
        "--out", type=user_path, metavar="DIR", help="a new folder for the questionnaires and their key"
    )
    action.add_argument(
        "--answers", nargs="+", type=user_path, metavar="CSV", help="filled questionnaires, of any people"
    )
    add("--questions", type=int, default=100, metavar="N", help="for each system and study (default: %(default)s)")
    add("--seed", type=int, metavar="S", default=0, help="(default: %(default)s)")
    add("--encoding", default="utf-8", help="of the answers (default: utf-8)")
    add("--json", action="store_true", help="print the scores as JSON")


def run(arguments: Namespace) -> None:
    from megastyle.evaluation.columns import show
    from megastyle.evaluation.questionnaires import score_answers, write_questionnaires
    from megastyle.terminal import printable

    if arguments.out:
        count = write_questionnaires(arguments.folder, arguments.out, arguments.questions, arguments.seed)
        print(f"Wrote {count:,} questions in {arguments.out}. Hand out the CSV files; keep key.json.")
        return
    found = score_answers(arguments.folder, arguments.answers, arguments.encoding)
    if arguments.json:
        print(json.dumps(found))
        return
    for row in found["scores"]:
        score = f"{show(row['rating'], 2)} from" if "rating" in row else f"{show(row['right'], 1)}% of"
        print(printable(f"{row['study']}, {row['system']}: {score} {row['answers']} answers"))
    print(f"{found['unanswered']} rows had no answer.")
    if "right" in found["scores"][0]:
        print("50% is guessing, which is the best score for fluency.")
