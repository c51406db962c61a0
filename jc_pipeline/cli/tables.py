"""jcp tables"""

from jc_pipeline.cli.options import JsonOption, print_json
from jc_pipeline.cli.scan_options import FileArgument, FormatOption
from jc_pipeline.core.errors import InputError


def command(file: FileArgument, format: FormatOption = None, as_json: JsonOption = False) -> None:
    """List the tables and views of a database, or the sheets of a workbook, as JSON lines."""
    from jc_pipeline.scan.readers.databases import Container
    from jc_pipeline.scan.readers.formats import existing, reader_for

    reader = reader_for(existing(file), format)
    if not isinstance(reader, Container):
        raise InputError.at(file, None, "only SQLite, DuckDB and Excel files hold tables. Scan it as it is.")
    catalog = reader.catalog(file)
    for row in [catalog] if as_json else catalog:
        print_json(row)
