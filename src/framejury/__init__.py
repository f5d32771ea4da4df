"""framejury"""
