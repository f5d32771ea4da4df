import zlib


def steady(seen):
    return zlib.crc32(f"{seen.model} {seen.tagged('text')}".encode()) % 5 + 1


def expected_scores(rows, models):
    votes = [sorted(zlib.crc32(f"{m} text {n}".encode()) % 5 + 1 for m in models) for n in range(rows)]
    return [row[len(row) // 2] for row in votes]
